#!/bin/bash
# Runs the jobs behind slurm-*, and exports them into the current folder. It needs an idle test
# cluster of its own, and an operator's rights: nodes n1 and n2 with 32 CPUs and two GPUs each,
# OverMemoryKill, polling every 30 s, and a partition `urgent` that preempts by requeueing.
set -u
export TZ=UTC
# `hold MIB SECONDS` keeps that much resident.
hold='hold() { perl -e "vec(\$x, $1 * 2**20, 8) = 1; sleep $2"; }; export -f hold'
job() {
    local name=$1 script=$2; shift 2
    printf '#!/bin/bash\n%s\n%s\n' "$hold" "$script" |
        sbatch --parsable -J "$name" -D /tmp -o /dev/null -t 20 --acctg-freq=task=1 "$@"
}
drain() { while [ -n "$(squeue -h)" ]; do sleep 2; done; }
started() { until [ "$(squeue -h -j "$1" -o %T)" = RUNNING ]; do sleep 1; done; sleep 4; }

waiting=(
    "$(job per_node true --hold -N2 -n4 --mem=1G --gres=gpu:1)"
    "$(job per_cpu true --hold -n4 --mem-per-cpu=500M -t 45)"
    "$(job many true --hold --array=1-3 --mem=200M)"
)
job running 'sleep 10' --mem=100M
sleep 8
squeue -o '%i|%u|%j|%P|%l|%m|%C|%D|%T' > slurm-queue.txt
squeue > slurm-queue-default.txt
squeue --json > slurm-queue.json
scancel "${waiting[@]}"
drain

job side_by_side 'for i in 1 2 3 4; do srun --exact -n1 bash -c "hold 60 8" & done; wait' -N1 -n4 --mem-per-cpu=200M
job in_turn 'for i in 1 2 3; do srun bash -c "hold 60 4"; done' --mem=400M
job batch_beside 'hold 90 10 & srun bash -c "hold 60 8"; wait' --mem=400M
job two_nodes 'hold 100 10 & srun bash -c "hold 20 8"; wait' -N2 -n2 --mem=300M
job skewed 'srun bash -c "hold \$((SLURM_PROCID ? 1 : 150)) 8"' -N1 -n8 --mem=400M
job skewed_nodes 'srun bash -c "hold \$((SLURM_PROCID ? 1 : 150)) 8"' -N2 -n4 --mem=400M
job uneven_nodes 'srun bash -c "hold 60 8"' -N2 -n4 --mem=400M
job farm 'for n in n1 n1 n2 n2; do srun --exact -N1 -n1 -w $n bash -c "hold 60 8" & done; wait' \
    -N2 --ntasks-per-node=2 --mem-per-cpu=200M
job unsampled 'sleep 1; hold 60 3' --mem=300M --acctg-freq=task=30
job killed 'hold 120 20' --mem=50M
job killed_step 'srun bash -c "hold 120 20"' --mem=50M
job swallowed 'srun bash -c "hold 120 20"; true' --mem=50M
job gpu 'hold 30 5' --gres=gpu:a100:2 --mem=100M
job None 'hold 30 5' --mem=100M
job 'a|b' 'exit 3' --mem=100M
job array 'hold 30 5' --array=1-2 --mem=100M
job resized 'hold 40 6; scontrol update job $SLURM_JOB_ID NumNodes=1; sleep 4' -N2 --mem=100M
scontrol update job "$(job lowered 'hold 30 5' -N2 --mem=100M)" \
    AdminComment='kernreg:asked_time=7200,asked_memory=500Mn'
drain

started "$(job preempted 'hold 30 12' -w n1 -c32 --mem=100M --requeue)"
job urgent 'sleep 2' -p urgent -w n1 -c32 --mem=100M
started "$(job node_failed 'hold 30 12' -w n2 --mem=100M --requeue)"
scontrol update node=n2 state=down reason=test
sleep 3
scontrol update node=n2 state=resume 2>/dev/null # unless it came back by itself
for id in $(squeue -h -t pending -o %i); do scontrol update job "$id" StartTime=now; done
drain

sleep 6
sacct --allusers --parsable2 --duplicates --starttime now-1hour --format \
    JobID,Cluster,User,Account,Partition,Submit,Start,End,Elapsed,TotalCPU,Timelimit,AdminComment,State,AllocCPUS,ReqCPUS,NNodes,NTasks,NodeList,ReqMem,ReqTRES,AllocTRES,MaxRSS,TRESUsageInTot,JobName \
    > slurm-jobs.txt
sacct --allusers --duplicates --starttime now-1hour --json > slurm-jobs.json
sacct --allusers --starttime now-1hour > slurm-jobs-default.txt
gzip -9nf slurm-*.json
