"""Small fits with which other processes compile the kernels that a comparison will need."""

from dataclasses import replace
from functools import partial

import numpy as np

from askwood.data.dataset import Dataset
from askwood.data.splitting import DEFAULT_FOLD_COUNT
from askwood.inspection.importance import compute_permutation_losses
from askwood.jit.workers import Job
from askwood.model.model import Model
from askwood.model_selection.candidates import (
    BOOSTERS,
    CandidateFitter,
    CandidateSet,
    list_candidates,
)
from askwood.model_selection.config import SearchConfig
from askwood.model_selection.distillation import distil_teachers
from askwood.model_selection.inner_cv import InnerCV
from askwood.model_selection.redaction import plan_redaction

SAMPLE_ROWS = 150


def list_warmup_jobs(data: Dataset, config: SearchConfig) -> list[Job]:
    """Return jobs on a sample of `data`, starting with the kernels that are needed last."""
    candidates = list_candidates(data, config, has_enough_rows=True)
    rows = np.linspace(0, len(data) - 1, min(len(data), SAMPLE_ROWS)).astype(np.intp)
    arguments = (data.take(rows), replace(config, n_jobs=1), candidates)
    boosters = [name for name in reversed(candidates.names) if name in BOOSTERS]
    others = [name for name in reversed(candidates.names) if name not in BOOSTERS]
    return [
        *(partial(_fit_candidate, *arguments, name) for name in boosters),
        *(partial(_inspect_and_distil, *arguments, name) for name in boosters[:1]),
        *(partial(_fit_candidate, *arguments, name) for name in others),
    ]


def _fit_candidate(
    data: Dataset, config: SearchConfig, candidates: CandidateSet, name: str
) -> Model:
    inner_cv = InnerCV(data, DEFAULT_FOLD_COUNT, 1, config.n_jobs)
    return CandidateFitter(inner_cv, config, candidates)[name].model


def _inspect_and_distil(
    data: Dataset, config: SearchConfig, candidates: CandidateSet, name: str
) -> None:
    model = _fit_candidate(data, config, candidates, name)
    compute_permutation_losses(model, data, n_repeats=1)
    redaction = plan_redaction(data.schema, data.X, None)
    model.predictor.compute_scores(model.base, np.full_like(data.X, np.nan), True, config.n_jobs)
    distil_teachers(data, [(model, np.arange(len(data)))], redaction, config.seed, config.n_jobs)
