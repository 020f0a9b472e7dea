# A PIDS search: proxy-trained samples, the Dense-Sparse predictor, evolution, and the best finalist retrained.
preset: cpu
datasets: [modelnet10]
settings: {method: pids}
