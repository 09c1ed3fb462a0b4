#!/bin/bash
# A job array over many files: each task takes its share of those that the deck's run.for_each matches.
#   sbatch --array=0-15 inputs/slurm/array.sbatch DECK [OVERRIDE ...]
# To redo some tasks alone, name the number of shares: SHARES=16 sbatch --array=3,7 ...
# SHARDOPS names the program, if it is not the one that tools/build made in the current folder.
#SBATCH --job-name=shardops
#SBATCH --array=0-7
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=32
#SBATCH --hint=nomultithread
#SBATCH --time=02:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK OMP_PLACES=cores OMP_PROC_BIND=close

# With resume a task skips its finished files, and goes on in the next at its first unfinished batch.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --hint=nomultithread --wait=60 \
  "${SHARDOPS:-build/bin/shardops}" run "$@" run.resume=true \
  "run.for_each_share=[$SLURM_ARRAY_TASK_ID, ${SHARES:-$SLURM_ARRAY_TASK_COUNT}]"
status=$?

# Exit code 2 means that some files were bad. The log names them, and the others are done.
if ((status == 75 && ${SLURM_RESTART_COUNT:-0} < 10)); then
  scontrol requeue "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"
fi
exit "$status"
