# How often the search explores, and the search without epsilon-greedy.
preset: cpu
datasets: [modelnet10, modelnet40]
settings: {search.dataset: modelnet10, search.finalists: 1}
seeds: [0, 1, 2]
ablate:
  search.epsilon: [0.0, 0.25, 0.5, 0.75, 1.0]
  search.epsilon_greedy: [true, false]
