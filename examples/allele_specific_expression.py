"""Screen thousands of genes for allele-specific expression.

Of a gene's N reads, y come from the first parent's allele. Balanced expression means θ = 0.5.
Tail probabilities, Bayes factors, posterior odds and exact p-values each rank the genes, but they
disagree on how many to believe.

Usage: python allele_specific_expression.py [genes.csv]

The file needs the columns y and N, under a header on its first line. Without one, 4,844 genes are
simulated.
"""

import csv
import re
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import posterity as po


def simulate_genes(count=4844):
    rng = np.random.default_rng(1)
    reads = np.ceil(rng.lognormal(4.3, 1.1, count)).astype(int)
    theta = np.where(rng.random(count) < 0.1, rng.beta(3, 3, count), 0.5)
    return pd.DataFrame({"y": rng.binomial(reads, theta), "N": reads})


def read_genes(path):
    """The counts, labelled by their line in the file. Whatever is doubtful stops the script."""
    options = {"header": None, "dtype": str, "na_filter": False, "skip_blank_lines": False}
    try:
        table = pd.read_csv(path, sep=None, engine="python", encoding="utf-8-sig", **options)
    except (OSError, ValueError, csv.Error) as error:
        sys.exit(f"Cannot read {path} as a UTF-8 CSV file with a header on line 1: {error}")
    table = table.fillna("").map(str.strip).set_axis(range(1, len(table) + 1))
    header = list(table.iloc[0].str.lower())
    if (header.count("y"), header.count("n")) != (1, 1):
        sys.exit(f"Line 1 of {path} must name the columns y and N once each. It has {header}.")
    rows = table[table.any(axis=1)].iloc[1:]
    counts = pd.DataFrame({"y": rows[header.index("y")], "N": rows[header.index("n")]})
    for (line, column), text in counts.stack().items():
        # 1.000 and 1,000 are refused: either could mean one or a thousand.
        if not re.fullmatch(r"\d+(\.00?)?|\d(\.\d+)?[eE]\+?\d\d?", text) or float(text) % 1:
            sys.exit(f"Line {line} of {path}: {column} is {text!r}. Write a count in plain digits.")
    counts = counts.map(float)
    if counts.empty:
        sys.exit(f"{path} has no genes below its header.")
    if (excess := counts.y > counts.N).any():
        sys.exit(f"Line {excess.idxmax()} of {path}: y is more than N. Are the columns swapped?")
    if len(counts) > 2 and (2 * counts.iloc[-1] == counts.sum()).all():
        sys.exit(f"Line {counts.index[-1]} of {path} is the total of those above it. Remove it.")
    return counts.rename_axis("line")


genes = read_genes(sys.argv[1]) if len(sys.argv) > 1 else simulate_genes()


def fit(prior):
    """A separate posterior for every gene."""
    model = po.Model(lambda theta, n: po.Binomial(n, theta), theta=prior)
    return model.fit(po.each(genes.y), n=po.each(genes.N))


# Estimation: how sure are we of the direction? This never entertains θ = 0.5 exactly.
free = fit(po.Beta(1, 1))
genes["below_half"] = free.marginal("theta").cdf(0.5)

# Testing: a Bayes factor does, and prior odds allow for most genes being balanced.
bf = po.bayes_factor(null=fit(po.Fixed(0.5)), alternative=free)
genes["log_bf10"] = bf.log_bf10
genes["prob_null"] = bf.prob_null(prior=0.9)

# The exact two-sided binomial test, for comparison.
balanced = po.Binomial(genes.N, 0.5)
genes["p_value"] = np.minimum(1, 2 * balanced.cdf(np.minimum(genes.y, genes.N - genes.y)))

rules = {
    "P(theta < 0.5) under 0.01": genes.below_half < 0.01,
    "P(theta < 0.5) over 0.99": genes.below_half > 0.99,
    "Bayes factor over 20": bf.bf10 > 20,
    "Bayes factor over 150": bf.bf10 > 150,
    "odds of balance under 1, from 9": bf.null_odds(prior_odds=9) < 1,
    "false discovery rate 5%": po.discoveries(genes.prob_null, fdr=0.05),
    "p under 0.05": genes.p_value < 0.05,
    "p under 0.05 / genes": genes.p_value < 0.05 / len(genes),
}
print(f"Of {len(genes):,} genes:")
for rule, picked in rules.items():
    print(f"{picked.sum():>7,}  {rule}")
print(genes.nlargest(5, "log_bf10").to_string(float_format="{:.4g}".format))

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.4), layout="constrained")
po.plot.forest(free, "theta", reference=0.5, ax=left).set_title("Every gene")
# At one p-value, the more reads a gene has, the more its Bayes factor favours balance.
near = genes[(genes.p_value > 1e-6) & (genes.N > 0)]
points = right.scatter(near.p_value, np.exp(near.log_bf10), c=np.log10(near.N), s=6)
right.axvline(0.05, color="grey", linewidth=0.8)
right.axhline(1, color="grey", linewidth=0.8)
right.set(xscale="log", yscale="log", xlabel="exact p-value", ylabel="Bayes factor for imbalance")
right.set_title("A p-value is not a weight of evidence")
figure.colorbar(points, label="log10 of the reads")
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/allele_specific_expression.png")
