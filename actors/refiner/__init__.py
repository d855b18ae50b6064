"""The refiner: the one actor that changes H.

| Module              | Its job                                                                  |
|---------------------|--------------------------------------------------------------------------|
| `actor`             | Takes each message, and sees that it is answered                         |
| `store`             | The fold of H, and the one way to change it: a `transaction`             |
| `briefings`         | Tells sessions and cells what H holds                                    |
| `instruction_files` | Decides which of the files that `instructions` finds a tree may load     |
| `proposals`         | Checks an agent's edits, and logs them as proposed or refused            |
| `rules`, `forbid`   | The user's settings for changes, as they are at that moment              |
| `tasks`             | Runs each `refinement` and `review`, which ask a model their `questions` |
| `checks`            | Runs a skill's doctests, and `refine.check`                              |
| `branches`          | Commits a fork or a rewind                                               |
"""
