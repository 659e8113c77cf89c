#!/usr/bin/env bash
# sbatch scripts/train.slurm topdown-coco --data data/coco --out runs/coco
# Submitting it again, or a requeue, goes on with the run. The run's folder must be on a shared disk.
#SBATCH --nodes=1
#SBATCH --gpus-per-node=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=32
#SBATCH --mem=128G
#SBATCH --time=04:00:00
#SBATCH --requeue
set -euo pipefail

export COURSE_CACHE="${COURSE_CACHE:-${TMPDIR:-/tmp}/course-$USER}"  # on each node's own disk
leader="$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)"

srun .venv/bin/torchrun \
  --nnodes="$SLURM_JOB_NUM_NODES" --nproc-per-node="${PROCESSES_PER_NODE:-gpu}" \
  --rdzv-backend=c10d --rdzv-id="$SLURM_JOB_ID" \
  --rdzv-endpoint="$leader:$((20000 + SLURM_JOB_ID % 10000))" \
  --module course_lib.cli train "$@"
