# What a search in the staged skeleton must beat, and whether its supernet adds anything to successive halving.
preset: fast
datasets: [shapenetpart]
settings: {search.finalists: 1}
seeds: [0, 1, 2, 3, 4]
ablate:
  control:
    searched: {}
    with heats: {search.finalists: 8}
    heats alone: {search.finalists: 8, search.supernet: false}
    random: {genotype: random}
    gather-max: {genotype: gather-max}
