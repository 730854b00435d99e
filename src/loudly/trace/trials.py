"""Trials: the runs that `compare` and `review` make, which say nothing of a job's daily work.

A run that `review` made before it set the tag looks like any other, and counts as one.
"""

import re
from collections.abc import Collection

# On a run of `review`, which keeps its job's name so that it also keeps its settings and reviews.
TRIAL_TAG = "loudly.trial"


def studied_job(job: str) -> str | None:
    """The job that an experiment studied, if this is the job of one of its arms.

    >>> studied_job("compare/shop/3fa9c2/tool-calling"), studied_job("compare/prices")
    ('shop', None)
    """
    arm = re.fullmatch(r"compare/(.+)/[0-9a-f]{6}/[^/]+", job)
    return arm[1] if arm else None


def is_trial(job: str | None, tag_names: Collection[str] = ()) -> bool:
    return TRIAL_TAG in tag_names or studied_job(job or "") is not None
