"""What each signal is worth. docs/benchmarks.md says what these were fitted on."""

# BM25, as a share of the search's best.
#: Of the message, with a share of its neighbours' words.
WORDS = 7.0
#: Of the stretch of messages around it.
STRETCH = 3.0
SITTING = 4.8

# Cosines with the query, in standard deviations above the mean of all that are searched.
MEANING = 0.9
#: The best within two messages: an answer is often nothing like its question.
MEANING_NEARBY = 2.3
MEANING_IN_SITTING = 0.55

# What the query names.
DATE = 8.0
SPEAKER = 3.7
#: A statement with every word, which a talkative neighbour must not pass.
EVERY_WORD = 5.0
#: More than all the rest can add up to.
IDENTIFIER = 1000.0

# What a text tells, whatever the query.
#: People begin with what they came to say. The second message gets half, the third a third.
OPENS_SITTING = 2.4
FOLLOWS_A_QUESTION = 1.6
ENDS_IN_A_QUESTION = -1.5
#: It has a name or a number.
PARTICULARS = 1.6
#: The logarithm of its length against the mean. With an embedder there is as much again, since
#: short texts get high cosines easily.
LENGTH = 0.4
