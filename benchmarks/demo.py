"""Train an RBM on the digits by each method, and print its test log-likelihood."""

from time import perf_counter

from benchmarks.report import METHODS, independent_score
from rbmkit import RBM
from rbmkit.datasets import load_binarized_digits

# Epochs by hidden size: the larger model is cut short, so that slow machines finish in a minute.
EPOCHS = {13: "auto", 64: 300}


def main():
    digits = load_binarized_digits()
    print("Mean test log-likelihood on 8 × 8 binarized digits, in nats. Higher is better.\n")
    print(f"{'method':20}{'hidden':>6}{'score':>9}  {'log Z':14}{'seconds':>7}")
    print(f"{'independent pixels':20}{0:6}{independent_score(digits.train, digits.test):9.2f}")
    for n_hidden, n_iter in EPOCHS.items():
        for method in METHODS:
            start = perf_counter()
            rbm = RBM(n_hidden, method=method, n_iter=n_iter, random_state=0).fit(digits.train)
            score, log_z = rbm.score(digits.test), rbm.log_partition()
            how = "exact" if log_z.method == "exact" else f"AIS, ± {log_z.stderr:.3f}"
            print(f"{method:20}{n_hidden:6}{score:9.2f}  {how:14}{perf_counter() - start:7.1f}")


if __name__ == "__main__":
    main()
