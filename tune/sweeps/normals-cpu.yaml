# Normal estimation on ModelNet10, whatever the normals' signs.
preset: cpu
datasets: [modelnet10]
settings: {task: normals}
