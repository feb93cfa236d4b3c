"""PCA, discriminants and an anomaly detector among river's own steps."""

from river import anomaly, datasets, evaluate, metrics, naive_bayes, stream
from sklearn.datasets import load_digits

from streampca.adapters import river as sp


def reduce():
    print("Digits, each sample predicted and then learned")
    digits = list(stream.iter_sklearn_dataset(load_digits()))
    for model in naive_bayes.GaussianNB(), sp.PCA(16) | naive_bayes.GaussianNB():
        score = evaluate.progressive_val_score(digits, model, metrics.Accuracy())
        print(f"  {model!s:<18} {score.get():.1%}")


def classify():
    print("ImageSegments, each sample predicted and then learned")
    for model in naive_bayes.GaussianNB(), sp.LDA() | naive_bayes.GaussianNB(), sp.LDAClassifier():
        score = evaluate.progressive_val_score(datasets.ImageSegments(), model, metrics.Accuracy())
        print(f"  {model!s:<18} {score.get():.1%}")


def detect():
    guard = anomaly.QuantileFilter(sp.ReconstructionDetector(), q=0.9)
    recall, precision = metrics.Recall(), metrics.Precision()
    for x, is_anomaly in datasets.Shuttle().take(5000):
        is_flagged = guard.classify(guard.score_one(x))
        guard.learn_one(x)
        recall.update(bool(is_anomaly), is_flagged)
        precision.update(bool(is_anomaly), is_flagged)
    print("Shuttle, flagging the highest tenth of the scores")
    print(f"  recall {recall.get():.1%}, precision {precision.get():.1%}")


if __name__ == "__main__":
    reduce()
    classify()
    detect()
