#!/bin/bash
# CPU nodes: one rank a socket, with a thread on each of its cores. Options to sbatch override those below.
#   sbatch inputs/slurm/cpu.sbatch DECK [OVERRIDE ...]
# SHARDOPS names the program, if it is not the one that tools/build made in the current folder.
#SBATCH --job-name=shardops
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=32
#SBATCH --hint=nomultithread
#SBATCH --time=02:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK OMP_PLACES=cores OMP_PROC_BIND=close

# Two minutes before the time limit Slurm signals the ranks, which keep the finished steps and exit with 75.
# --wait ends the other ranks a minute after one is lost.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --hint=nomultithread --wait=60 \
  "${SHARDOPS:-build/bin/shardops}" run "$@" run.resume=true
status=$?

# The count ends a job with a step that can never fit its time limit.
if ((status == 75 && ${SLURM_RESTART_COUNT:-0} < 10)); then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
