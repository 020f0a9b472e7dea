#!/usr/bin/env bash
# From the root of this checkout, on a shared file system:
#   sbatch clusters/slurm.sbatch SPEC --out DIR [--data PATH] ...
# The arguments are those of `pointsea sweep`, so a requeued or resubmitted job continues the sweep.
# GPU nodes need NVIDIA's driver 580 or later, a C compiler, and Python 3.14 with its headers.
#SBATCH --job-name=pointsea
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --gpus-per-node=2
#SBATCH --time=24:00:00
#SBATCH --requeue
set -euo pipefail

export POINTSEA_VENV=${POINTSEA_VENV:-$PWD/.venv}
[ -x "$POINTSEA_VENV/bin/pointsea" ] || bash clusters/install.sh
export PATH=$POINTSEA_VENV/bin:$PATH RAY_USAGE_STATS_ENABLED=0 RAY_AUTH_MODE=token
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN
# A job's own TMPDIR is often too long for the paths of Ray's sockets.
export RAY_TMPDIR=${RAY_TMPDIR:-/tmp/pointsea-$SLURM_JOB_ID}

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
port=$((20000 + SLURM_JOB_ID % 10000))
address=${nodes[0]}:$port
# Some releases of Slurm give a step one core unless it asks for more, whatever the job has.
on=(srun --nodes=1 --ntasks=1 "--cpus-per-task=$SLURM_CPUS_PER_TASK" --overlap --nodelist)
start=(ray start --block --disable-usage-stats "--num-cpus=$SLURM_CPUS_PER_TASK" "--num-gpus=${SLURM_GPUS_ON_NODE:-0}")

# Without this file in its home, Ray's head asks the clouds' metadata addresses where it runs.
home=$(mktemp -d)
echo '{}' >"$home/ray_bootstrap_config.yaml"
# Only this job's own steps are ended. `ray stop` would end all of the user's Ray processes on a node.
trap 'kill $(jobs -p) 2>/dev/null; wait; rm -rf "$home"' EXIT

"${on[@]}" "${nodes[0]}" env "HOME=$home" "POINTSEA_REAL_HOME=$HOME" \
  "${start[@]}" --head "--port=$port" --include-dashboard=false &
for _ in $(seq 120); do
  (exec 3<>"/dev/tcp/${nodes[0]}/$port") 2>/dev/null && break
  sleep 1
done
for node in "${nodes[@]:1}"; do
  "${on[@]}" "$node" "${start[@]}" "--address=$address" &
done

pointsea sweep "$@" --address "$address"
