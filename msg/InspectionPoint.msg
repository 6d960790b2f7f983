# An inspection point, as its last check left it. Times are image stamps.
string RECORDED="recorded"
string UNCHANGED="unchanged"
string CHANGED="changed"
string NOT_SEEN="not seen"

string name
string verdict
string detail  # Why it was not seen, in words.
float64[] rectangle  # The item in the recorded image, as in Check. Empty: all of it.
builtin_interfaces/Time recorded
builtin_interfaces/Time checked
builtin_interfaces/Time normal  # When it was last as recorded.
