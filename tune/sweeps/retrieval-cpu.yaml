# Shape retrieval on ModelNet40.
preset: cpu
datasets: [modelnet40]
settings: {task: retrieval}
