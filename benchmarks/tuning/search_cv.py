"""GPSearchCV after 20 candidates against RandomizedSearchCV after 20 and 60, on five pipelines.

The figure is the best cross-validated score, in percent: accuracy, or R² for the diabetes data.
"""

import warnings
from typing import Any

from scipy.stats import loguniform, randint, uniform
from sklearn import datasets, ensemble, linear_model, neighbors, svm
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from benchmarks.tuning.runs import Record, common_parser, print_means, run_all, seeds_of
from bo_sklearn import GPSearchCV

SCALERS = [StandardScaler(), MinMaxScaler()]

# The data, the steps after scaling, and the distributions.
PIPELINES: dict[str, tuple[Any, dict[str, Any], dict[str, Any]]] = {
    "SVR, diabetes": (
        datasets.load_diabetes,
        {"svr": svm.SVR()},
        {
            "svr__C": loguniform(1e-1, 1e4),
            "svr__gamma": loguniform(1e-4, 10),
            "svr__epsilon": loguniform(0.1, 100),
        },
    ),
    "SVC, cancer": (
        datasets.load_breast_cancer,
        {"svc": svm.SVC()},
        {
            "scale": SCALERS,
            "svc__C": loguniform(1e-3, 1e3),
            "svc__gamma": loguniform(1e-4, 10),
            "svc__kernel": ["rbf", "sigmoid"],
        },
    ),
    "neighbours, digits": (
        datasets.load_digits,
        {"pca": PCA(), "knn": neighbors.KNeighborsClassifier(algorithm="brute")},
        {
            "scale": SCALERS,
            "pca__n_components": randint(2, 60),
            "knn__n_neighbors": randint(1, 50),
            "knn__weights": ["uniform", "distance"],
        },
    ),
    "SGD, wine": (
        datasets.load_wine,
        {"select": SelectKBest(), "sgd": linear_model.SGDClassifier(random_state=0)},
        {
            "select__k": randint(1, 14),
            "sgd__alpha": loguniform(1e-6, 10),
            "sgd__penalty": ["l1", "l2"],
            "sgd__loss": ["hinge", "log_loss", "modified_huber"],
        },
    ),
    "boosting, diabetes": (
        datasets.load_diabetes,
        {"trees": ensemble.GradientBoostingRegressor(n_estimators=20, random_state=0)},
        {
            "trees__learning_rate": loguniform(0.01, 1),
            "trees__max_depth": randint(1, 7),
            "trees__min_samples_leaf": randint(1, 60),
            "trees__max_features": uniform(0.1, 0.9),
        },
    ),
}


def run_once(name: str, seed: int) -> Record:
    load, steps, distributions = PIPELINES[name]
    pipeline, scores = Pipeline([("scale", StandardScaler()), *steps.items()]), []
    for kind, count in (GPSearchCV, 20), (RandomizedSearchCV, 60):
        search = kind(pipeline, distributions, n_iter=count, cv=3, refit=False, random_state=seed)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            scores.append(100 * search.fit(*load(return_X_y=True)).cv_results_["mean_test_score"])
    ours, theirs = scores
    best = {"gpbo, 20": ours.max(), "random, 20": theirs[:20].max(), "random, 60": theirs.max()}
    return {"pipeline": name, "seed": seed} | best


if __name__ == "__main__":
    args = common_parser(__doc__, ["gpbo"]).parse_args()
    jobs = [(name, seed) for seed in seeds_of(args, 10) for name in PIPELINES]
    print_means(run_all(run_once, jobs[: 1 if args.smoke else None], args.workers), ["pipeline"])
