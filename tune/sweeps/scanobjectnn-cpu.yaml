# Classification of scanned objects, in the hardest variant (PB_T50_RS).
preset: cpu
datasets: [scanobjectnn]
