"""The answer at the top of the report."""

from dshlab.report.document import Answer
from dshlab.stats.length import Length
from dshlab.studies.stall.analysis.observed import Observed
from dshlab.studies.stall.analysis.verdicts import is_stall
from dshlab.studies.stall.chapter.queries import Verdicts, a_plugin_stalls, has, judged_plugins
from dshlab.studies.stall.records import arm_name, stalling_arm
from dshlab.studies.stall.words import WHAT_IT_DOES
from dshlab.text import count

_QUESTION = "What can make the first turn after a restart hang?"
_BLAME = "To find the slow plugin in your own DSH, run `dshlab blame SESSION --profile web`."


def headline(observed: Observed, verdicts: Verdicts) -> Answer:
    design = observed.design
    lacking = sum(len(gap.arms) for gap in observed.gaps())
    gap = f" Missing or incomplete: {lacking} of {count(len(design.arms), 'arm')}." * bool(lacking)
    again = "Fix the cause that is listed below, and run `dshlab reproduce stall` again."
    stock = observed.typical(arm_name("stock", design.anchor))
    if stock is None:
        return Answer(_QUESTION, "Not measured", f"The harness was not timed.{gap}", action=again)
    text = f"On a session of {design.anchor.seq:,} events, DSH alone waits {stock.text(2)}."
    for plugin, does in WHAT_IT_DOES.items():
        if cold := observed.typical(stalling_arm(plugin, design.anchor)):
            text += f" With a plugin that {does}, it waits {cold.text(2)}."
    text += gap
    stock_warm = observed.typical(arm_name("stock", design.anchor), "warm") or Length(0)
    judged = judged_plugins(verdicts)
    if is_stall(stock, stock_warm, design.rules):
        action = "Run `dshlab blame SESSION` to see which part of DSH takes the time."
        return Answer(_QUESTION, "DSH itself", text, "bad", action=action)
    if a_plugin_stalls(verdicts):
        return Answer(_QUESTION, "A slow plugin", text, "bad", action=_BLAME)
    if not judged:
        text += " This short run does not test plugins fully."
        action = f"{_BLAME} For the whole study, run `dshlab reproduce stall`."
        return Answer(_QUESTION, "Not DSH itself, at this size", text, action=action)
    if all(has(verdicts, plugin, "falsified") for plugin in judged):
        return Answer(_QUESTION, "Nothing that was tried here", text, action=_BLAME)
    action = again if lacking else "Run `dshlab reproduce stall` again on a quiet machine."
    return Answer(_QUESTION, "Not sure", text, action=action)
