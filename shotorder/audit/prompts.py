"""The audit's own prompts and token boundaries."""

import json
from functools import cached_property

from jinja2 import TemplateError

from shotorder.audit.log import digest
from shotorder.audit.own_prompt import example_reply, own_turns, scored_replies
from shotorder.audit.rebuilt import PromptParts, RebuiltPrompt
from shotorder.audit.rows import ShownExample
from shotorder.data.resources import Resources


class Rebuilder:
    """Joins the parts of a prompt, and tokenises it unless the model is hosted."""

    def __init__(self, resources: Resources) -> None:
        self._resources, self._prompt = resources, resources.study.prompt
        self._gap = (resources.task or self._prompt).example_separator
        self._is_hosted, self.chat_template_sha256 = resources.study.model.hosted, None
        self.start_tokens: list[int] = []
        if self._is_hosted:
            return
        self._tokenizer = tokenizer = resources.model.load_tokenizer()
        if self._prompt.chat:
            self.chat_template_sha256 = digest(tokenizer.get_chat_template())
        if resources.study.model.bos == "always":
            self.start_tokens = [tokenizer.bos_token_id]
        elif resources.study.model.bos == "auto" and not self._prompt.chat:
            full = tokenizer.encode("a")
            self.start_tokens = full[: full.index(self._encode("a")[0])]

    def _encode(self, text: str) -> list[int]:
        if self._is_hosted:
            return []
        return list(self._tokenizer.encode(text, add_special_tokens=False))

    def _started(self, head: list[int]) -> list[int]:
        is_started = head[: len(self.start_tokens)] == self.start_tokens
        return head if is_started else self.start_tokens + head

    def fits(self, example: ShownExample) -> bool:
        """Whether `example` has the length that `examples.block_tokens` asks for, if any."""
        wanted = self._resources.study.examples.block_tokens
        block = f"{example.question}{example.separator}{example.answer}{self._gap}"
        return wanted is None or len(self._encode(block)) == wanted

    def rebuild(self, parts: PromptParts) -> RebuiltPrompt:
        """The texts and tokens of each choice, or of the prompt alone if the model writes."""
        contexts, continuations = self._texts(parts)
        if self._resources.study.generation:
            return RebuiltPrompt(
                contexts[:1], [""], [self._started(self._encode(contexts[0]))], [[]], True
            )
        # A run tokenises pieces and joins them. This tokenises each whole text.
        heads = {context: self._encode(context) for context in set(contexts)}
        started = {context: self._started(head) for context, head in heads.items()}
        fronts, tails, is_clean = [started[context] for context in contexts], [], True
        for context, continuation in zip(contexts, continuations, strict=True):
            head, whole = heads[context], self._encode(context + continuation)
            is_clean &= len(whole) > len(head) and whole[: len(head)] == head
            tails.append(whole[len(head) :])
        is_adapted = self._prompt.chat and (
            continuations != parts.choices or self._moves_system(parts)
        )
        return RebuiltPrompt(contexts, continuations, fronts, tails, is_clean, is_adapted)

    def _moves_system(self, parts: PromptParts) -> bool:
        task = self._resources.task
        has_system = parts.instruction or parts.rubric or (task and task.description(parts.row))
        return bool(has_system) and not self._knows_system

    def _texts(self, parts: PromptParts) -> tuple[list[str], list[str]]:
        """Each choice's context and continuation."""
        resources, task = self._resources, self._resources.task
        query, choices = parts.question, parts.choices
        examples = parts.examples
        instruction = self._gap.join(x for x in (parts.instruction, parts.rubric) if x)
        reading = task.read(parts.row, as_example=False) if task else None
        description = task.description(parts.row) if task else ""
        if resources.bare_question and not examples:
            query = str(resources.bare_question.read(parts.row))
        reply = self._prompt.reply
        if reply and not resources.study.generation:
            choices = scored_replies(reply, choices)
        blocks = [f"{x.question}{x.separator}{example_reply(x, reply)}" for x in examples]
        if self._prompt.chat:
            turns = self._turns(parts, query, [instruction, description], self._gap.join(blocks))
            return self._chat(turns, choices)
        front = instruction + self._gap + description if instruction else description
        front += "".join(block + self._gap for block in blocks)
        if task and task.writes:
            return [front + query], [""]
        space = (task or self._prompt).answer_separator
        contexts, continuations = [], []
        for choice in choices:
            leads = reading is not None and reading.choices_lead
            context = front + (choice if leads else query)
            whole = context + space + (reading.answer if reading and leads else choice)
            contexts.append(context.rstrip() if task else context)
            continuations.append(whole[len(contexts[-1]) :])
        return contexts, continuations

    def _turns(
        self, parts: PromptParts, query: str, system: list[str], block: str
    ) -> list[tuple[str, str]]:
        """Each message's role and content. `block` is the examples as one text."""
        turns, placement, user = [], parts.placement, [query]
        for example in parts.examples:
            turns.append(("user", example.question))
            turns.append(("assistant", example_reply(example, self._prompt.reply)))
        if self._prompt.messages:
            places = {"item": query, "examples": block, "rubric": parts.rubric}
            places["instruction"] = parts.instruction or ""
            return own_turns(self._prompt.messages, parts.row, places, turns)
        if placement and placement != "turns":
            message, turns = system if placement.startswith("system") else user, []
            message.insert(0 if placement.endswith("start") else len(message), block)
        turns.append(("user", self._gap.join(filter(None, user))))
        if not any(system):
            return turns
        opening = self._gap.join(filter(None, system))
        if self._is_hosted or self._knows_system:
            return [("system", opening), *turns]
        return [("user", f"{opening}\n\n{turns[0][1]}"), *turns[1:]]

    def _chat(
        self, turns: list[tuple[str, str]], choices: list[str]
    ) -> tuple[list[str], list[str]]:
        if self._is_hosted:
            return [json.dumps([{"role": role, "content": text} for role, text in turns])], choices
        text = self._written(turns, prompts=True)
        if self._resources.study.generation:
            return [text], choices
        if self._prompt.adapt_to_template is False:
            return [text] * len(choices), choices
        context, (lead, trims) = text.rstrip(" "), self._answer_form
        lead = text[len(context) :] + lead
        return [context] * len(choices), [lead + (x.strip() if trims else x) for x in choices]

    def _written(self, turns: list[tuple[str, str]], *, prompts: bool) -> str:
        """By the chat template, or nothing if it refuses."""
        messages = [{"role": role, "content": content} for role, content in turns]
        options = {**(self._prompt.chat_options or {}), "add_generation_prompt": prompts}
        try:
            return str(self._tokenizer.apply_chat_template(messages, tokenize=False, **options))
        except (TemplateError, TypeError, ValueError):
            return ""

    @cached_property
    def _knows_system(self) -> bool:
        if self._prompt.adapt_to_template is False:
            return True
        return "@system@" in self._written([("system", "@system@"), ("user", "?")], prompts=True)

    @cached_property
    def _answer_form(self) -> tuple[str, bool]:
        """What the template writes between its generation prompt and an answer, and if it trims."""
        asked = self._written([("user", "@user@")], prompts=True).split("@user@")[-1]
        tight, padded = (
            self._written([("user", "@user@"), ("assistant", answer)], prompts=False)
            for answer in ("@answer@", " @answer@ ")
        )
        if "@answer@" not in tight:
            return "", False
        between = tight.split("@user@")[-1].split("@answer@")[0]
        return between.removeprefix(asked) if between.startswith(asked) else "", tight == padded
