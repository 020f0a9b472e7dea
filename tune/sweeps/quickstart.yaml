# Four small trials on generated shapes. It needs no data, and its results are synthetic.
preset: cpu
datasets: [shapes]
settings:
  search: {points: 64, epochs: 3, batch: 16, finalists: 4, heat_steps: 16}
  retrain: {points: 64, epochs: 6, width: 16, embedding: 128, batch: 16}
space:
  search.epsilon: {low: 0.0, high: 1.0}
  retrain.cells: [1, 2]
  retrain.k: [6, 10]
samples: 4
