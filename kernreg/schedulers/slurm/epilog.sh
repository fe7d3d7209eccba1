#!/bin/sh
# Written by `kernreg slurm install`, which replaces it. This is slurm.conf's EpilogSlurmctld, or is
# called by it: until it ends, the job's dependants cannot see that it has failed.
[ "${SLURM_JOB_EXIT_CODE:-0}${SLURM_JOB_DERIVED_EC:-0}" = 00 ] && exit 0
export @ENVIRONMENT@
if squeue --noheader --states=all --jobs="$SLURM_JOB_ID" --Format=admin_comment:0 | grep -q set_memory=
then
    @KERNREG@ slurm rerun "$SLURM_JOB_ID"
fi
exit 0
