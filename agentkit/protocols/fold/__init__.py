"""Folds an invocation's stored events into the parts of an answer. Every protocol translates these, and only these.

Stored events may repeat themselves after a recovery, and a result may say more or less than its events did. A
`Listener` hears each part begin once and end once, and is told at the end which of them make up the answer.
"""

from agentkit.protocols.fold.folding import Fold
from agentkit.protocols.fold.parts import Call, Ending, Listener, Part, Question, Result, Text, Thought

__all__ = ["Call", "Ending", "Fold", "Listener", "Part", "Question", "Result", "Text", "Thought"]
