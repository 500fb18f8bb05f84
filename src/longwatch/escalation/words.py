"""The English words that the request detector knows, and how typed text is read into them."""

import re
from functools import lru_cache


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Who is asked for.
HUMANS = words("human humans person operator representative representatives rep supervisor manager")
AGENTS = words("agent agents")
# These mean a member of staff only when one talks or is passed to them.
VAGUE = words(
    "someone somebody anyone anybody people assistant staff employee advisor adviser specialist consultant associate "
    "support service care team boss superior colleague expert technician"
)
PEOPLE = HUMANS | AGENTS | VAGUE
LIVING = words("real live actual human living alive physical")
SWEARING = words("damn damned goddamn bloody fucking freaking frigging effing fricking stupid dumb useless")
BEFORE_PERSON = (
    LIVING
    | SWEARING
    | words("a an the some any your ur one of another customer support service care sales tech technical senior proper")
    | words("life breathing qualified competent normal member billing available next")
)
BOTS = words("bot bots chatbot chatbots robot robots machine machines ai computer")

# What is to happen.
TALK = words("talk talking speak speaking chat chatting communicate converse discuss word conversation touch contact")
REACH = words("contact contacting reach reaching call")
PASS = words(
    "transfer transferring connect connecting forward forwarding redirect direct escalate route switch pass put hand "
    "send patch refer take get bring"
)
PASSED = words("transferred connected forwarded redirected directed escalated routed switched passed put handed")
WANT = words("want need like prefer demand request requesting require get give bring find fetch have")
PARTICLES = words("over through off up back on out directly straight now please this it")
SELF = words("me us")
THIS_CHAT = SELF | words("my our the this it call chat case conversation issue ticket request complaint matter")

# What surrounds a request.
FILLER = SWEARING | words(
    "please now just right immediately asap urgently already again hi hello hey yes yeah ok okay thanks thank ugh "
    "kindly only really actually still also so then well oh sorry instead quick quickly today first maybe"
)
LEAD = FILLER | words(
    "want need like love prefer rather wish demand insist hope hoping try trying looking asking request have has got "
    "must can could may would should will do am are is be been being not never no longer to on a an the for in it "
    "there any way possible able unable chance option how what where why know help assistance let me us get go ahead "
    "best better time mind definitely absolutely simply desperately appreciate interested ready and "
    "possibly perhaps"
)
AFTER_PERSON = FILLER | words(
    "i we you who that to about regarding for on in at here there not and or but because as if this it my with from "
    "can could how help assistance available online around rather chat"
)
# After one of these the person's name only describes a thing, or belongs to somebody else.
COMPOUNDS = words(
    "s readable friendly resources rights language voice loop framework class process model api sdk tool module server "
    "endpoint object node pod config function method instance via using account accounts card"
)
CONDITIONS = words("if unless otherwise before after when whenever until once whether case")
BREAKS = words("but because since however")

SHORTHAND = {
    "u": "you", "ya": "you", "r": "are", "im": "i am", "id": "i would", "ive": "i have", "ill": "i will", "2": "to",
    "pls": "please", "plz": "please", "wanna": "want to", "gotta": "have to", "gimme": "give me", "lemme": "let me",
    "gonna": "going to", "cant": "can not", "cannot": "can not", "dont": "do not", "didnt": "did not", "w": "with",
    "wont": "will not", "doesnt": "does not", "couldnt": "could not", "wouldnt": "would not", "isnt": "is not",
    "arent": "are not", "some1": "someone", "ppl": "people", "thru": "through", "too": "to", "tto": "to", "ot": "to",
    "wit": "with", "ned": "need", "handoff": "hand off", "handover": "hand over", "transfered": "transferred",
}  # fmt: skip
_ENDINGS = {"m": " am", "d": " would", "ve": " have", "ll": " will", "re": " are", "s": " s"}

# In order of preference, for a slip that could be either of two words.
_REPAIRABLE = (
    "human agent person someone somebody operator representative supervisor manager assistant talk speak chat talking "
    "speaking chatting contact contacting connect transfer transferred forwarded escalate with want need help real "
    "live please assistance know would could trying possible customer"
)
# Ordinary words that are one slip away from a repairable one.
_NOT_SLIPS = words(
    "humane manage managed manages managers persona persons parson gent agenda walk tall tale task tank talks talked "
    "stalk peak steak sneak speaks spear that what chart cheat coat cat hat chap char chats chant taking walking "
    "cheating charting contract contracting contacts connects transfers escalates wish width went wait wont ant feed "
    "seed wants needs hell held heap helps read deal meal seal rent realm love life give five line lie lives "
    "lease pleased now snow known knew world wound cold crying drying typing customs will"
)
_KNOWN = PEOPLE | BEFORE_PERSON | BOTS | TALK | REACH | PASS | PASSED | WANT | LEAD | AFTER_PERSON | words("i me is")
_LONGEST_WORD = 24
_WORD = re.compile(r"\w+(?:[-./]\w+)*")


def read(clause: str) -> list[str]:
    """The words of a lower-case clause, with contractions spelled out and slips repaired."""
    if "'" in clause:
        clause = re.sub(r"n't\b", "nt", clause).replace("let's", "let us")
        clause = re.sub(r"'(m|d|ve|ll|re|s)\b", lambda found: _ENDINGS[found[1]], clause)
    clause = re.sub(r"\b(some|any) (one|body)\b", r"\1\2", clause)
    return [word for typed in _WORD.findall(clause) for word in _repair(typed[: _LONGEST_WORD + 1])]


def _slips(word: str) -> set[str]:
    """Every spelling with one letter dropped, added, changed or swapped with the next."""
    found: set[str] = set()
    for at in range(len(word) + 1):
        start, rest = word[:at], word[at:]
        found.update((start + rest[1:], start + rest[1:2] + rest[:1] + rest[2:]))
        for letter in "abcdefghijklmnopqrstuvwxyz":
            found.update((start + letter + rest, start + letter + rest[1:]))
    return found


_MEANT = {slip: word for word in reversed(_REPAIRABLE.split()) for slip in _slips(word)}


@lru_cache(maxsize=4096)
def _repair(typed: str) -> tuple[str, ...]:
    if typed in SHORTHAND:
        return tuple(SHORTHAND[typed].split())
    if typed in _KNOWN or typed in _NOT_SLIPS or typed in COMPOUNDS or typed in CONDITIONS:
        return (typed,)
    plain = re.sub(r"(.)\1{2,}", r"\1", typed).replace("-", "")
    parts = _separate(plain)
    # "aagent" is as well read as two words, but "agenti" is a slip.
    if parts and (plain not in _MEANT or len(parts[-1]) > 1):
        return parts
    return (_MEANT.get(plain, typed),)


def _separate(typed: str) -> tuple[str, ...]:
    """The known words that were run together, or nothing."""
    readings: dict[int, tuple[str, ...]] = {0: ()}
    for start in range(len(typed)):
        if start in readings:
            for end in range(start + 1, len(typed) + 1):
                part = "you" if typed[start:end] == "u" else typed[start:end]
                if part in _KNOWN:
                    readings.setdefault(end, (*readings[start], part))
    return readings.get(len(typed), ())
