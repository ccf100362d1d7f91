"""The audit's own prompts and token boundaries."""

import json

from shotorder.audit.log import digest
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

    def fits(self, example: ShownExample) -> bool:
        """Whether `example` has the length that `examples.block_tokens` asks for, if any."""
        wanted = self._resources.study.examples.block_tokens
        block = f"{example.question}{example.separator}{example.answer}{self._gap}"
        return wanted is None or len(self._encode(block)) == wanted

    def rebuild(self, parts: PromptParts) -> RebuiltPrompt:
        """The texts and tokens of each choice, or of the prompt alone if the model writes."""
        contexts, continuations = self._texts(parts)
        if self._resources.study.generation:
            head = self._encode(contexts[0])
            start = [] if head[: len(self.start_tokens)] == self.start_tokens else self.start_tokens
            return RebuiltPrompt(contexts[:1], [""], [start + head], [[]], True)
        heads = {context: self._encode(context) for context in set(contexts)}
        fronts, tails, is_clean = [], [], True
        for context, continuation in zip(contexts, continuations, strict=True):
            head, whole = heads[context], self._encode(context + continuation)
            is_clean &= len(whole) > len(head) and whole[: len(head)] == head
            is_started = head[: len(self.start_tokens)] == self.start_tokens
            fronts.append(head if is_started else self.start_tokens + head)
            tails.append(whole[len(head) :])
        return RebuiltPrompt(contexts, continuations, fronts, tails, is_clean)

    def _texts(self, parts: PromptParts) -> tuple[list[str], list[str]]:
        """Each choice's context and continuation."""
        resources, task = self._resources, self._resources.task
        query, choices = parts.question, parts.choices
        examples, placement = parts.examples, parts.placement
        instruction = self._gap.join(x for x in (parts.instruction, parts.rubric) if x)
        reading = task.read(parts.row, as_example=False) if task else None
        description = task.description(parts.row) if task else ""
        if resources.bare_question and not examples:
            query = str(resources.bare_question.read(parts.row))
        blocks = [f"{x.question}{x.separator}{x.answer}{x.reason}" for x in examples]
        if self._prompt.chat:
            system, user = [instruction, description], [query]
            if placement and placement != "turns":
                message = system if placement.startswith("system") else user
                position = 0 if placement.endswith("start") else len(message)
                message.insert(position, self._gap.join(blocks))
            turns = examples if placement == "turns" else []
            return [self._chat(system, turns, user)] * len(choices), choices
        front = instruction + self._gap + description if instruction else description
        front += "".join(block + self._gap for block in blocks)
        space = (task or self._prompt).answer_separator
        contexts, continuations = [], []
        for choice in choices:
            leads = reading is not None and reading.choices_lead
            context = front + (choice if leads else query)
            whole = context + space + (reading.answer if reading and leads else choice)
            contexts.append(context.rstrip() if task else context)
            continuations.append(whole[len(contexts[-1]) :])
        return contexts, continuations

    def _chat(self, system: list[str], turns: list[ShownExample], user: list[str]) -> str:
        messages = []
        if any(system):
            messages.append({"role": "system", "content": self._gap.join(x for x in system if x)})
        for turn in turns:
            messages.append({"role": "user", "content": turn.question})
            messages.append({"role": "assistant", "content": turn.answer + turn.reason})
        messages.append({"role": "user", "content": self._gap.join(x for x in user if x)})
        if self._is_hosted:
            return json.dumps(messages)
        apply = self._tokenizer.apply_chat_template
        return str(apply(messages, add_generation_prompt=True, tokenize=False))
