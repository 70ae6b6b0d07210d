"""Print DoubleML's seconds, estimate and standard error. Usage: python double_ml_peer.py FILE.

The learners and the five folds are the defaults. The partially linear model has the overlap
population's effect, as our primary estimate does, and is the faster of DoubleML's two.
"""

import sys
import time

import pandas as pd
from doubleml import DoubleMLData, DoubleMLPLR
from lightgbm import LGBMClassifier, LGBMRegressor

if __name__ == "__main__":
    data = DoubleMLData(pd.read_parquet(sys.argv[1]), "outcome", "treated")
    start_time = time.perf_counter()
    model = DoubleMLPLR(data, LGBMRegressor(verbose=-1), LGBMClassifier(verbose=-1)).fit()
    print(time.perf_counter() - start_time, model.coef[0], model.se[0])
