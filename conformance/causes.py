"""Why tests fail. A failure goes to the first pattern that is found in "<test> <error>"."""

import re

CAUSES = {
    r"jax\.(new_ref|Ref|freeze)\b": "Mutable arrays (`jax.Ref`) are not implemented",
    r"hijax": "Hijax types are not implemented",
}


def cause_of(test: str, reason: str) -> str:
    """The known cause of a failure, or else the class of its exception."""
    for pattern, cause in CAUSES.items():
        if re.search(pattern, f"{test} {reason}"):
            return cause
    return f"Not diagnosed (`{reason.partition(':')[0][:60]}`)"
