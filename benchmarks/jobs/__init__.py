"""The job methods: their scores and their speed."""
