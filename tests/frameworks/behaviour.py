"""The one suite that every adapter is held to. Each framework's file runs it, on the two replicas that it has."""

from tests.frameworks.answers import SeveralAnswers
from tests.frameworks.conduct import Approvals, Drafts, Misbehaviour, Outputs, UntrustedCallers, Usage
from tests.frameworks.long_turns import Interrupting, Retrying, Steering, WaitingTools
from tests.frameworks.spoilers import Spoilers
from tests.frameworks.turns import Turns


class Behaviour(
    Turns,
    WaitingTools,
    Steering,
    Interrupting,
    Retrying,
    UntrustedCallers,
    Approvals,
    SeveralAnswers,
    Usage,
    Drafts,
    Misbehaviour,
    Outputs,
    Spoilers,
):
    pass
