"""Models from files of format version 1, which answer as they did until they learn again."""
