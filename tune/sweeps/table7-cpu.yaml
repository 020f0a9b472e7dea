# The paper's Table 7, on ModelNet10 and without signs: normals, with and without epsilon-greedy.
preset: cpu
datasets: [modelnet10]
settings: {task: normals}
seeds: [0, 1, 2]
ablate: {search.epsilon_greedy: [true, false]}
