# The public names. Each loads on first use, so a program pays only for the methods that it calls.
from . import schemes as schemes
from . import stats as stats
from ._backend import available_devices as available_devices
from ._backend import set_device as set_device
from ._backend import use_device as use_device
from ._bootstrap.api import bootstrap as bootstrap
from ._bootstrap.resamples import resample_indices as resample_indices
from ._bootstrap.resamples import resample_weights as resample_weights
from ._bootstrap.result import BootstrapResult as BootstrapResult
from ._cv.functions import cross_val_predict as cross_val_predict
from ._cv.functions import cross_val_score as cross_val_score
from ._cv.loocv import LoocvResult as LoocvResult
from ._cv.loocv import loocv as loocv
from ._cv.search import GridSearchCV as GridSearchCV
from ._forest.estimators import RandomForestClassifier as RandomForestClassifier
from ._forest.estimators import RandomForestRegressor as RandomForestRegressor
from ._forest.estimators import load as load
from ._forest.toolkit.curve import OobCurve as OobCurve
from ._forest.toolkit.curve import oob_curve as oob_curve
from ._forest.toolkit.importance import OobImportance as OobImportance
from ._forest.toolkit.importance import oob_importance as oob_importance
from ._forest.toolkit.imputer import ProximityImputer as ProximityImputer
from ._forest.toolkit.outliers import outlier_scores as outlier_scores
from ._forest.toolkit.proximities import proximity as proximity
from ._forest.toolkit.quantiles import predict_quantiles as predict_quantiles
from ._forest.toolkit.strength import StrengthAndCorrelation as StrengthAndCorrelation
from ._forest.toolkit.strength import strength_and_correlation as strength_and_correlation
from ._forest.toolkit.tuning import MaxFeaturesSearch as MaxFeaturesSearch
from ._forest.toolkit.tuning import tune_max_features as tune_max_features
from ._permutation.api import permutation_test as permutation_test
from ._permutation.result import PermutationTestResult as PermutationTestResult
from ._runtime import use_cluster as use_cluster

__version__: str
