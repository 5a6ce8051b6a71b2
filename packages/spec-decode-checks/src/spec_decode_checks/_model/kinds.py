"""The ways in which an engine can be wrong. Findings' ids are made of these, so none may change."""

from enum import StrEnum


class Kind(StrEnum):
    WRONG_TOKEN = "wrong token"
    UNREADABLE_TOKENS = "unreadable tokens"
    WRONG_ENDING = "wrong ending"
    WRONG_FINISH_REASON = "wrong finish reason"
    WRONG_TEXT = "wrong text"
    WRONG_MESSAGE = "wrong message"
    BROKEN_TOOL_CALL = "broken tool call"
    WRONG_PROMPT = "wrong prompt"

    WRONG_RAW_LOGPROBS = "wrong raw_logprobs"
    WRONG_PROCESSED_LOGPROBS = "wrong processed_logprobs"
    WRONG_RAW_LOGITS = "wrong raw_logits"
    WRONG_PROCESSED_LOGITS = "wrong processed_logits"
    SYSTEMATIC_ERROR = "steady logprob error"
    WRONG_RANK = "wrong rank"
    WRONG_NUMBER_OF_LOGPROBS = "wrong number of logprobs"
    MISSING_LOGPROBS = "missing logprobs"
    MALFORMED_LOGPROBS = "malformed logprobs"
    WRONG_PROMPT_LOGPROBS = "wrong prompt logprobs"
    MISSING_PROMPT_LOGPROBS = "missing prompt logprobs"
    MALFORMED_PROMPT_LOGPROBS = "malformed prompt logprobs"
    SURPLUS_PROMPT_LOGPROBS = "surplus prompt logprobs"

    FORBIDDEN_TOKEN = "forbidden token"
    WRONG_DISTRIBUTION = "wrong distribution"
    DEPENDENT_CHOICES = "dependent choices"
    UNREPEATED_SEED = "unrepeated seed"

    # Of a field in which an answer repeats a value. Its name is the mismatch's variant.
    WRONG_FIELD = "wrong {}"
    MISSING_FIELD = "wrong {} (missing)"

    CRASH = "crash"
    MALFORMED_ANSWER = "malformed answer"
    ERRATIC_REFUSAL = "erratic refusal"
    DROPPED_CONNECTIONS = "dropped connections"
    LOW_ACCEPTANCE = "below the floor"
    RUNNER_TOO_SMALL = "too small"


WRONG_VALUES = {
    "raw_logprobs": Kind.WRONG_RAW_LOGPROBS,
    "processed_logprobs": Kind.WRONG_PROCESSED_LOGPROBS,
    "raw_logits": Kind.WRONG_RAW_LOGITS,
    "processed_logits": Kind.WRONG_PROCESSED_LOGITS,
}
OF_A_FIELD = (Kind.WRONG_FIELD, Kind.MISSING_FIELD)
# Only many draws show these, and the plainest draw is at temperature 1.
DRAWN = (Kind.FORBIDDEN_TOKEN, Kind.WRONG_DISTRIBUTION, Kind.DEPENDENT_CHOICES)
# A cause of one of these kinds can account for a wrong distribution.
MAY_SKEW = (Kind.WRONG_TOKEN, Kind.WRONG_RAW_LOGPROBS)
