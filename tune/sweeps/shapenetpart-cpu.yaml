# Part segmentation. Add --set channels=[normals] if your copy has them.
preset: cpu
datasets: [shapenetpart]
settings: {task: parts}
