"""Discriminants and an anomaly detector among river's own steps, on data that ships with river."""

from river import anomaly, datasets, evaluate, metrics, naive_bayes

from streampca.adapters import river as sp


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
    classify()
    detect()
