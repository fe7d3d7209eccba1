# The public names, for type checkers and for `__init__.py`, which imports each on first use.
from kernreg.common.errors import DataWarning as DataWarning
from kernreg.common.errors import InputError as InputError
from kernreg.estimators.grouped import GroupedRegressor as GroupedRegressor
from kernreg.estimators.kernel.functions import loo_score as loo_score
from kernreg.estimators.kernel.functions import pairwise_distances as pairwise_distances
from kernreg.estimators.kernel.regressor import KernelRegressor as KernelRegressor
from kernreg.estimators.streaming.linear import LinearEstimator as LinearEstimator
from kernreg.estimators.streaming.mle import MLEEstimator as MLEEstimator
from kernreg.estimators.streaming.prequential import prequential as prequential
from kernreg.formats.reading import read_jobs as read_jobs
from kernreg.jobs.evaluation.replay import replay as replay
from kernreg.jobs.predictor import JobPredictor as JobPredictor
from kernreg.jobs.requests.policy import Policy as Policy
from kernreg.loading import load as load
from kernreg.machines.placement import place as place
from kernreg.machines.state import machine_state as machine_state
from kernreg.workload.analysis import analyze as analyze
from kernreg.workload.synthetic import synthetic_jobs as synthetic_jobs
from kernreg.workload.usage import usage as usage

from . import distributed as distributed
from . import report as report

__version__: str
