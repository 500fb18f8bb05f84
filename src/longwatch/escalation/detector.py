"""Tells whether an English message explicitly asks for a person, by grammar and with no model.

A request names a person, in a phrase that asks for one ("talk to", "put me through to", "I need"), and is the
writer's own wish, now. A false alarm silences the agent while a miss is left to the model, so doubt means no.
"""

import re
from collections.abc import Iterator, Set

from longwatch.escalation import words as w
from longwatch.escalation.words import words

_EDGE = 3000  # Characters read at each end of a long message: its middle is pasted material.
_REACH = 16  # Words read on each side of the person, which keeps the work linear.

_QUOTED = re.compile(r'```.*?```|`[^`\n]{2,200}`|"[^"\n]{1,200}"|^>[^\n]*', re.DOTALL | re.MULTILINE)
_SENTENCE_END = re.compile(r"[!?;\n]|\.(?!\w)|\.(?=i\b)")
_CLAUSE_END = re.compile(r"[,:()\u2013\u2014]| - ")
_POLITE_IF = re.compile(
    r"\b(?:(?:wonder|wondering|know|ask|see|great|nice|appreciate|appreciate it|grateful|helpful|okay|ok|mind) if"
    r"|if (?:(?:it|that) (?:is|s) )?(?:possible|ok|okay|so)|if you do not mind|in (?:that|this) case"
    r"|if (?:i|you) (?:can|could|may|would)$|(?:my|this|the|our) case|when (?:you can|possible))\b"
)
_STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u02bc\u00b4\u201c\u201d", "''''\"\"")

_SUBJECTS = words("i we you")
_PREPOSITIONS = words("to with")
_NEGATIONS = words("not never no")
_HELPER_VERBS = words("to can could will would should may might must did do does")
_QUESTIONS = words("how what where why when")
_DETERMINERS = words("a an the your some another")
_THIRD_PARTIES = words("he she they it who that which users user customers customer model agent")
_LATER = words("later tomorrow yesterday myself")
_HELPS = words("help assist talk speak chat call contact take handle answer")
_IS_THERE = (["is", "there"], ["are", "there"], ["you", "have"])
_NAMED = w.HUMANS | w.AGENTS
_BARE = w.FILLER | words("help assistance chat needed required wanted me hand off over transfer contact")
_NO_BOT = _BARE | w.BOTS | words("no more")


def asks_for_human(text: str) -> bool:
    """Whether the writer asks, now and for themselves, to be passed to a person."""
    if not isinstance(text, str):
        raise TypeError(f"text must be a str, not {type(text).__name__}")
    sentences = list(_sentences(text))
    terse = sum(len(clause) for clauses in sentences for clause in clauses) <= 6
    for clauses in sentences:
        conditional = False
        for clause in clauses:
            if not conditional and (_asks(clause) or _is_bare_request(clause, terse, alone=len(clauses) == 1)):
                return True
            conditional = conditional or (_has_condition(clause) and clause[0] in ("if", "unless", "otherwise", "when"))
    return False


def _sentences(text: str) -> Iterator[list[list[str]]]:
    """Each sentence in the writer's own voice, as clauses of words."""
    if len(text) > 2 * _EDGE:
        text = text.strip()
        text = f"{text[:_EDGE]}\n{text[max(_EDGE, len(text) - _EDGE) :]}"
    text = text.lower().translate(_STRAIGHT_QUOTES)
    own = _QUOTED.sub(" quotation ", text).replace("`", "'")
    for sentence in _SENTENCE_END.split(text if own.strip() == "quotation" and text[0] == '"' else own):
        clauses: list[list[str]] = []
        for part in _CLAUSE_END.split(sentence):
            clauses.append([])
            for word in w.read(part):
                if word in w.BREAKS:
                    clauses.append([])
                else:
                    clauses[-1].append(word)
        yield [clause for clause in clauses if clause]


def _asks(clause: list[str]) -> bool:
    for at, word in enumerate(clause):
        if word not in w.PEOPLE and word not in w.PASSED and word not in ("transfer", "forward") and word not in w.BOTS:
            continue
        before, after = clause[max(0, at - _REACH) : at], clause[at + 1 : at + _REACH]
        if word in w.PEOPLE:
            asked = _asks_for_person(before, word, after)
        elif word in w.BOTS:
            asked = _refuses_bot(before, after)
        else:
            asked = _asks_to_be_passed_on(before, word, after)
        if asked and not _has_condition(before) and not _is_put_off(after):
            return True
    return False


def _asks_for_person(before: list[str], person: str, after: list[str]) -> bool:
    lead = _without(before, w.BEFORE_PERSON)
    name = [*before[len(lead) :], person]
    if _first(after) in ("being", "beings", "member"):
        after = after[1:]
    if _first(after) in w.COMPOUNDS or _first(after) in _NAMED or _works_elsewhere(after):
        return False
    living = not w.LIVING.isdisjoint([*name, _first(after)])
    # "The agent" and "the person" point at one already spoken of, such as a program or a payee.
    if name[0] == "the" and person in ("agent", "agents", "person", "people", "service") and len(name) == 2:
        ours = after[:2] == ["in", "charge"] or (person == "agent" and not after and _last(lead[:-1]) in w.TALK)
        return ours and _wants_to_talk(lead)
    if person in ("service", "care", "team") and not living and words("customer support your").isdisjoint(name):
        return False
    named = person in _NAMED or living
    if _last(lead) == "call" and not named and person not in ("support", "service"):
        return False
    return (
        _wants_to_talk(lead)
        or _wants_passing(lead, named)
        or _wants_one_to_talk_to(lead, after)
        or (named and _wants_person(lead, name, after))
    )


def _wants_to_talk(lead: list[str]) -> bool:
    """As in "Can I speak to ...", "how do I reach ..."."""
    if _last(lead) in w.REACH:
        return _is_own_wish(lead[:-1])
    if lead[-2:] in (["get", "hold"], ["get", "ahold"]):
        return _is_own_wish(lead[:-2])
    if _last(lead) in _PREPOSITIONS:
        lead = _without(lead[:-1], w.PARTICLES | _PREPOSITIONS | {"live"})
    return (_last(lead) in w.TALK or _last(lead) == "reach") and _is_own_wish(lead[:-1])


def _wants_passing(lead: list[str], named: bool) -> bool:
    """As in "Put me through to ...". Money is transferred too, so what is passed must be the writer or the chat."""
    if lead[-2:] == ["to", "me"]:
        lead = [*lead[:-2], "me", "to"]
    if _last(lead) not in _PREPOSITIONS:
        return False
    start = _without(lead[:-1], w.PARTICLES | w.THIS_CHAT | {"in", "touch"})
    verb, passed = _last(start), lead[len(start) : -1]
    if verb not in w.PASS and verb not in w.PASSED:
        return False
    if not w.SELF.isdisjoint(passed) and not verb.endswith("ing"):
        return _is_order(start[:-1])
    clear = named or "me" in passed or verb in ("connect", "connected", "escalate")
    if verb in ("send", "transfer") and "it" in passed:
        return False
    return (clear or (verb in w.PASSED and _last(start[:-1]) in ("be", "get"))) and _is_own_wish(start[:-1])


def _wants_one_to_talk_to(lead: list[str], after: list[str]) -> bool:
    """As in "Is there anyone I can talk to?"."""
    rest = _skip(
        after, w.LIVING | w.PEOPLE | words("or else there here available that who whom with i we can could may to")
    )
    talks = _first(rest) in ("talk", "speak", "chat") and (len(rest) == 1 or rest[1] in _PREPOSITIONS)
    if not talks or _first(rest[2:]) in _DETERMINERS | words("my our him her them"):
        return False
    return lead[-2:] in _IS_THERE or not lead or _wants(lead)


def _wants_person(lead: list[str], name: list[str], after: list[str]) -> bool:
    """As in "I need a human", "is an agent available?", "can a real person help me?"."""
    following = _first(after)
    if lead[-2:] in _IS_THERE or lead in ([], ["is"], ["are"]):
        rest = [word for word in after if word not in w.FILLER]
        present = _first(rest) in ("available", "there", "here", "online", "around") and len(rest) == 1
        return present or (
            _last(lead) == "there" and (not rest or rest[:3] in (["who", "can", "help"], ["to", "help", "me"]))
        )
    if _last(lead) in ("can", "could"):
        return following in _HELPS and _first(after[1:]) in ("", "me", "us", "to", "with", "over", "please")
    if following and following not in w.AFTER_PERSON and following not in w.LIVING:
        return False
    # "I need an agent that sorts mail" asks for a program, and "a person to paint my fence" for a tradesman.
    described = following in ("to", "that", "who", "for", "with", "in", "on", "at")
    described = described and after[:3] not in (["on", "the", "line"], ["on", "the", "phone"])
    if described and w.LIVING.isdisjoint(name) and _first(_skip(after[1:], words("can could"))) not in _HELPS:
        return False
    if after[:3] == ["in", "the", "loop"]:
        return False
    if _last(lead) == "put":
        return following == "on" and _is_own_wish(lead[:-1])
    if lead[-2:] in (["help", "from"], ["support", "from"], ["helped", "by"], ["assistance", "from"]):
        lead = _without(lead[:-2], {"to", "be", "some"})
    return _wants(lead) and name[-1] not in ("humans", "agents")


def _wants(lead: list[str]) -> bool:
    start = _without(lead, w.SELF | w.FILLER)
    verb, start = _last(start), start[:-1]
    if verb in ("have", "like"):
        # "I have a manager" and "you sound like a human" ask for nothing.
        return not words("can could may would").isdisjoint(start[-3:]) and _is_own_wish([*start, "want"])
    if verb == "for":
        return _last(start) in ("asking", "looking") and _is_own_wish(start)
    if verb in ("get", "give", "bring", "find", "fetch") and _last(lead) in w.SELF:
        return _is_order(start)
    return verb in w.WANT and _is_own_wish([*start, verb] if verb in w.LEAD else start)


def _asks_to_be_passed_on(before: list[str], verb: str, after: list[str]) -> bool:
    """As in "Transfer me", "I want to be forwarded", with no place named."""
    rest = [word for word in after if word not in w.FILLER and word not in ("over", "through")]
    if verb in ("transfer", "forward"):
        return rest == ["me"] and _is_order(before)
    passive = verb in ("transferred", "forwarded", "escalated") and _last(before) in ("be", "get")
    return passive and not rest and _is_own_wish(before) and "it" not in before and "i" in before[-7:]


def _refuses_bot(before: list[str], after: list[str]) -> bool:
    """As in "I don't want to talk to a bot"."""
    lead = _without(before, w.SWEARING | _PREPOSITIONS | w.TALK | words("a an this some"))
    refused = lead[-3:] == ["do", "not", "want"] or lead[-2:] in (["i", "refuse"], ["done", "talking"])
    talks = not w.TALK.isdisjoint(before[len(lead) :])
    return refused and talks and all(word in w.FILLER or word == "anymore" for word in after)


def _is_bare_request(clause: list[str], terse: bool, alone: bool) -> bool:
    """As in "agent", "real person please", "no bot". In a longer message a lone noun is a heading or a greeting."""
    if len(clause) > 8:
        return False
    if clause[0] == "no" and not w.BOTS.isdisjoint(clause) and _NO_BOT.issuperset(clause):
        return terse and clause[-1] not in ("computer", "machine")
    if clause[0] in ("no", "not") and w.BOTS & set(clause[1:3]):
        clause = _skip(clause, w.BOTS | words("no not a")) or clause
    name = [word for word in clause if word not in _BARE]
    if not all(word in w.BEFORE_PERSON or word in w.PEOPLE or word == "being" for word in name):
        return False
    living = not w.LIVING.isdisjoint(name) and (not w.PEOPLE.isdisjoint(name) or "chat" in clause)
    if not (living or not _NAMED.isdisjoint(name) or ("customer" in name and name[-1] in ("service", "support"))):
        return False
    if not words("hi hello hey thanks thank ok okay stupid dumb useless the one").isdisjoint(clause):
        return "please" in clause and "one" not in clause
    return not words("please now asap").isdisjoint(clause) or (terse and (alone or living))


def _is_order(lead: list[str]) -> bool:
    """Whether "get me" or "connect me" is an order. It starts a new sentence unless a subject or helper verb leads."""
    previous = _last(_without(lead, w.FILLER))
    continues = previous in _THIRD_PARTIES | _SUBJECTS | _NEGATIONS | _HELPER_VERBS
    return _is_own_wish(lead) or not continues


def _is_own_wish(lead: list[str]) -> bool:
    """Whether the words before a verb make it the writer's present wish, an order or a question about how."""
    start = _without(lead, w.LEAD)
    chain = lead[len(start) :]
    if _last(chain) == "for" and not {"thanks", "thank"}.isdisjoint(lead[-4:]):
        return False
    subject = _last(start)
    if subject not in _SUBJECTS:
        return (not start or _opens_request(subject, chain)) and not _is_declined([], chain)
    outer = start[:-1]
    opening = outer[len(_without(outer, w.LEAD)) :]
    if _is_declined(opening, chain):
        return False
    if subject == "you":
        asked = not words("can could would will want need like").isdisjoint(opening[-2:])
        return asked or _first(chain) in ("please", "could") or "me" in chain
    reported = _last(outer) in ("did", "said", "says") and outer[-2:] != ["i", "said"]
    if reported or "will" in chain or outer[-2:] == ["not", "think"]:
        return False
    # "I like talking to people" is a taste, and "I would like" a wish.
    if _first(chain) in ("like", "love") and "to" not in chain:
        return False
    # "Do I have to call someone?" asks whether it is needed.
    if _last(opening) in ("do", "should", "will", "must") and _QUESTIONS.isdisjoint(opening):
        return False
    # "Am I talking to a person?" asks who is there.
    if _last(opening) in ("am", "are") or _last(chain) in ("am", "are", "been", "not"):
        return "can" in chain or "able" in chain or _last(opening) in ("can", "could")
    return True


def _opens_request(previous: str, chain: list[str]) -> bool:
    """Whether a new request starts after other words, where the full stop was left out."""
    if previous in _THIRD_PARTIES or previous in w.PEOPLE or previous in _HELPER_VERBS:
        return False
    if _first(chain) in ("want", "need"):
        return not previous.endswith(("s", "ly", "often"))
    return _first(chain) in ("please", "just", "let", "how") or {"and", "me"} <= set(chain)


def _is_declined(opening: list[str], chain: list[str]) -> bool:
    """As in "Do not" declines; "cannot", "do not know how" and "why won't you" complain of being kept away."""
    if "why" in opening and not _NEGATIONS.isdisjoint(opening + chain):
        return False
    return any(
        word in _NEGATIONS
        and _last(chain[:at]) != "can"
        and _first(chain[at + 1 :]) not in (("just", "please", "get", "let") if word == "no" else ("know", "able"))
        for at, word in enumerate(chain)
    )


def _has_condition(clause: list[str]) -> bool:
    return not w.CONDITIONS.isdisjoint(clause) and not w.CONDITIONS.isdisjoint(
        _POLITE_IF.sub("", " ".join(clause)).split()
    )


def _is_put_off(after: list[str]) -> bool:
    return not _LATER.isdisjoint(after[:2]) or (
        not {"if", "unless"}.isdisjoint(after[:2]) and _has_condition(after[:6])
    )


def _works_elsewhere(after: list[str]) -> bool:
    return _first(after) in ("at", "from", "in") and _first(after[1:]) in ("my", "our", "their", "his", "her", "work")


def _without(phrase: list[str], trailing: Set[str]) -> list[str]:
    end = len(phrase)
    while end and phrase[end - 1] in trailing:
        end -= 1
    return phrase[:end]


def _skip(phrase: list[str], leading: Set[str]) -> list[str]:
    return _without(phrase[::-1], leading)[::-1]


def _first(phrase: list[str]) -> str:
    return phrase[0] if phrase else ""


def _last(phrase: list[str]) -> str:
    return phrase[-1] if phrase else ""
