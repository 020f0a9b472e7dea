# The paper's Table 5: part segmentation, with and without epsilon-greedy.
preset: cpu
datasets: [shapenetpart]
settings: {task: parts}
seeds: [0, 1, 2]
ablate: {search.epsilon_greedy: [true, false]}
