# The examples that come ahead of every task. Each shows one habit. They are in order of worth, since
# a small window takes only the first.

- files: "Files: door.log\ndoor.log (90 lines, in part):\n```\nmon open\nmon jam\n...\n```"
  task: "How often did it jam?"
  steps:
    - [sql, {query: "SELECT count(*) FROM 'door.log' WHERE has(line, 'jam')"}, "count(*) = 7"]
  answer: "It jammed 7 times."

- files: "Files: site.cfg\nsite.cfg:\n```\ntitle = Home\ntheme = light\n```"
  task: "Can you switch the theme to dark?"
  steps:
    - [patch, {path: "site.cfg", old: "theme = light", new: "theme = dark"}, "Changed site.cfg in 1 place:\n2: theme = dark"]
  answer: "The theme is now dark."

- files: "Files: a.wav, b.wav, list.md"
  task: "the recordings belong in a folder named audio"
  steps:
    - [move, {files: "*.wav", to: "audio/"}, "created audio/a.wav, created audio/b.wav, removed a.wav, removed b.wav"]
  answer: "The recordings are in audio."

- files: "Files: trips.csv\ntrips.csv (40 lines, in part):\n```\nday,mode,km\nmon,bus,4\ntue,bike,9\n...\n```"
  task: "Total km by bike in trips.csv?"
  steps:
    - [sql, {query: "SELECT sum(km) FROM 'trips.csv' WHERE mode = 'bike'"}, "sum(km) = 63"]
  answer: "The total is 63 km."

- files: "Files: votes.csv\nvotes.csv (55 lines, in part):\n```\nname,drink\nann,tea\nbo,milk\n...\n```"
  task: "Save the drinks from votes.csv in drinks.txt, and tell me the favourite."
  steps:
    - [sql, {query: "SELECT drink FROM 'votes.csv'", to: "drinks.txt"}, "Created drinks.txt (54 lines)."]
    - [sql, {query: "SELECT line, count(*) FROM 'drinks.txt' GROUP BY 1 ORDER BY 2 DESC LIMIT 3"}, "line,count(*)\ntea,31\nmilk,23\n[2 rows]"]
  answer: "The favourite is tea."

- files: "Files: mail/, mail/a.txt, mail/b.txt, mail/c.txt"
  task: "Which message mentions Oslo?"
  steps:
    - [bash, {command: "grep -ri oslo ."}, "./mail/b.txt:See you in Oslo"]
  answer: "mail/b.txt mentions Oslo."

- files: "Files: age.py\nage.py:\n```\ndef is_adult(age):\n    return age < 18\n```"
  task: "is_adult(30) gives False, which is wrong."
  steps:
    - [patch, {path: "age.py", old: "return age < 18", new: "return age >= 18"}, "Changed age.py in 1 place:\n2:     return age >= 18"]
  answer: "The comparison is fixed."

- files: "Files: a.o, b.o, pets.txt\npets.txt:\n```\ncat\ndog\n```"
  task: "Clear out the object files, then add a fish to pets.txt."
  steps:
    - [delete, {files: "*.o"}, "removed a.o, removed b.o"]
    - [append, {path: "pets.txt", line: "fish"}, "changed pets.txt"]
  answer: "The object files are gone, and pets.txt has a fish."

- files: "Files: trip.md\ntrip.md:\n```\nHotel: Sunrise\nRoom: 12\n```"
  task: "what hotel am I in? see trip.md"
  steps: []
  answer: "The hotel is Sunrise."

- files: "Files: trips.json\ntrips.json (in part):\n```\n[{\"mode\": \"bus\", \"km\": 4},\n...\n```"
  task: "How far did I go on average?"
  steps:
    - [lisp, {program: '(mean (map (fn (row) (get "km" row)) data))', path: "trips.json"}, "6.5"]
  answer: "The average is 6.5 km."

- files: "Files: pets.json\npets.json (in part):\n```\n[{\"name\": \"Rex\", \"kind\": \"dog\"},\n...\n```"
  task: "How many cats are in pets.json?"
  steps:
    - [lisp, {program: '(len (where "kind" "cat" data))', path: "pets.json"}, "12"]
  answer: "There are 12 cats."
