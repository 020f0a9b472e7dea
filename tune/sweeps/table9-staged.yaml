# The paper's Table 9 in the staged skeleton: which associations the search may choose, and epsilon-greedy.
preset: fast
datasets: [shapenetpart]
settings: {search.finalists: 1}
seeds: [0, 1, 2, 3, 4]
ablate:
  model:
    A: {search.associations: [e1], search.epsilon_greedy: false}
    B: {search.associations: [e1, e2], search.epsilon_greedy: false}
    C: {search.associations: [e1, e3], search.epsilon_greedy: false}
    D: {search.associations: [e1, e2, e3], search.epsilon_greedy: false}
    E: {search.associations: [e1, e2, e3, e4], search.epsilon_greedy: false}
    F: {search.epsilon_greedy: false}
    G: {}
