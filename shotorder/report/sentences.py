"""Every sentence of a study's finding. The modules beside this one only choose and fill them."""

# The answer. A `subject` is such as "the order of the documents".
MOVES_ACCURACY = "{subject} changes accuracy."
CHANGES_ANSWERS = "{subject} changes the answers."
MAYBE_NOISE = "This run can't tell whether {subject} matters."
NO_CHANGE = "{subject} changed no answer."
ORDER_MATTERS = "Order matters: {answer}"
NOT_STUDIED = "This study tried no list in two orders, so it says nothing about order."

# The figures that show it.
FLIPS = (
    "The answer changed on {flipped} of {items}. "
    "Two {levels} disagree on {rate} of items, on average."
)
BEYOND_NOISE = "Repeating a prompt changes {rate} of answers, so noise isn't the cause ({p})."
WITHIN_NOISE = "Repeating a prompt changes {rate} of answers, so noise could be the cause ({p})."
UNMEASURED_NOISE = "The model's own noise could explain some of those changes."
NO_FLIPS = (
    "That was on {items}. On new items, up to {rate} of answers could still change (95% limit)."
)
RANGE = "Accuracy ran from {low} {worst} to {high} {best} ({p})."
UNCLEAR_RANGE = "Accuracy ran from {low} {worst} to {high} {best}, which could be chance ({p})."
MIXED_RANGE = (
    "Accuracy ran from {low} {worst} to {high} {best}. That is unclear for all orders together "
    "({p}), but clear for {narrower}."
)
LEAN = "Answers favour {where}. It gets {share} of them, where {fair} is expected ({p})."
OTHER_TOOL = "Two orders lead to different tools on {rate} of answers."
RANK_AGREEMENT = "The rankings from two orders have a Kendall's tau of {tau:z.2f}."
ACCURACY = "Accuracy averages {accuracy}."
BASELINES = "For comparison, {baselines}."
CONSTANT = "always giving the same answer{named} scores {accuracy}"
ZERO_SHOT = "the prompt without examples scores {accuracy}"

# Other clear results.
OTHER_FACTOR = "{subject} changes accuracy{more} ({p})."
OTHER_LEVELS = "In the prompts tried, accuracy averages {high} {best} and {low} {worst}."
EXAMPLES = "The examples {verb}: accuracy averages {few} with them and {zero} without ({p})."
SINGLE_PROMPTS = "Of the prompts with examples, {counts} than the prompt without them."

# What to do.
ANY_ORDER = "Any of the orders that were tried will do."
MORE_ITEMS = "Raise `items.count` and run again. More items can tell an order effect from noise."
MEASURE_NOISE = "Set `generation.repeats: 2` and run again, to measure the model's noise."
FIND_FAILURES = "Find out why answers failed. The private folder has them, in replies.jsonl."
EXACT_SCORES = "Run again with a local model in float32, which has no noise."
VARY_A_LIST = "Add a second order to `orders`, or name a list under `vary.order`, and run again."
PUT_BEST = "Put the most relevant of the {entries} {where}."
BETTER_ORDER = "Of the orders tried, {level} did best."
LEAVE_OUT_EXAMPLES = "Leave the examples out, or try others."
REWORK = "Rework the prompt, or try another model."
FIX_ONE_ORDER = "Every item gets the same {entries}, so keeping them in one order ends the changes."
BEST_PROMPT = "The best prompt here is {name}, with {accuracy}."
WINNERS_CURSE = "A winner's score is often too high. Expect about {accuracy} on new items."
MORE_ORDERS = (
    "To see whether sorting or voting would help, give the {entries} the orders "
    "`[forward, {{shuffle: 6}}]` and run again."
)
KEEP_GIVEN = "Keep the given order. It scores {given}, and an arbitrary one about {sorted}."
SORT = "Sort the {entries} before each call, so that their order of arrival can't matter."
VOTE = "Sort the {entries}, ask in {votes} orders, and take a vote."
ESTIMATE = "That should score about {metric}, against {given} in the given order."
TEST_IT = "Test it on the reserved items."
UNTESTED = "To test that on held-out items before you ship it, set `items.reserve`."
NO_ESTIMATE = "To learn whether that makes the answers worse, add labels and run again."

# A test on the reserved items.
HELD_OUT = "On {items}, {choice} scores {accuracy} and {baseline} scores {before}."
GAIN = "The change is {points} points ({interval}, {p}), {verdict}."
VERDICTS = {1: "which is a clear gain", 0: "which could be chance", -1: "which is a clear loss"}
USED_BEFORE = "These reserved items were used before, so test again on fresh ones."
UNFINISHED_TEST = "The reserved items were used in {folder}, which is unfinished or missing."

# For the report's evidence.
SAME_POSITION = "On {share} of {items}, the model chose one position whatever stood there."
SURVIVAL = "The same response wins both ways round {share} of the time."
RECALL = "Depending on its position, the right entry is chosen {low} to {high} of the time."
OTHER_ITEMS = "The positions hold different items, so some of that gap is their difficulty."
METHOD = "{method} {verb} mean accuracy from {before} to {after} ({interval})."
COLLAPSE = "{method} gives nearly all items the same answer in {count} of {units}."
FINER = "The right answer's log-probability changes with {factors}, although accuracy doesn't."
ITEMS_NEEDED = "It would take about {items} to show a 5-point difference between two {levels}."
ORDERS_NEEDED = "It would take {orders} to measure their spread with an error under 25%."
