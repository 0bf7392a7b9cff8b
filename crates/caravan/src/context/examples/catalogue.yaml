# One worked example for each common job. The one or two that are most like a task are shown with it.
#
# `topic` holds the words by which people ask for the job. Commands are those that are safest to
# imitate: short, with few places to fill in. A model that saw no evaluation task chose the jobs and
# worded them. Never add an example for a task that fails.

# Looking things up in files

- topic: how many lines count long length wc
  files: "Files: birds.txt\nbirds.txt (6 lines, in part):\n```\nwren\nkite\n...\n```"
  task: "How many lines does birds.txt have?"
  steps:
    - [sql, {query: "SELECT count(*) FROM 'birds.txt'"}, "count(*) = 6"]
  answer: "It has 6 lines."

- topic: how many words count wc
  files: "Files: ode.txt\node.txt:\n```\nthe tide is low\n```"
  task: "How many words are in ode.txt?"
  steps:
    - [bash, {command: "wc -w ode.txt"}, "4 ode.txt"]
  answer: "It has 4 words."

- topic: total lines count all files together combined across
  files: "Files: a.lua, b.lua"
  task: "How many lines do the .lua files have in total?"
  steps:
    - [bash, {command: "cat *.lua | wc -l"}, "3"]
  answer: "They have 3 lines in total."

- topic: show print line number nth second third
  files: "Files: birds.txt\nbirds.txt (6 lines, in part):\n```\nwren\nkite\n...\n```"
  task: "What is on line 4 of birds.txt?"
  steps:
    - [bash, {command: "sed -n 4p birds.txt"}, "rook"]
  answer: "Line 4 is rook."

- topic: last final line end tail
  files: "Files: kiln.log\nkiln.log (40 lines, in part):\n```\nlit\njam at door\n...\n```"
  task: "What is the last line of kiln.log?"
  steps:
    - [sql, {query: "SELECT * FROM 'kiln.log' ORDER BY rowid DESC LIMIT 1"}, "line = cooled"]
  answer: "The last line is \"cooled\"."

- topic: which line number appears where grep
  files: "Files: birds.txt\nbirds.txt (6 lines, in part):\n```\nwren\nkite\n...\n```"
  task: "On which line of birds.txt is swift?"
  steps:
    - [bash, {command: "grep -n 'swift' birds.txt"}, "5:swift"]
  answer: "It is on line 5."

- topic: which file contains mentions search word grep
  files: "Files: memos/, memos/a.md, memos/b.md"
  task: "Which file in memos mentions quince?"
  steps:
    - [bash, {command: "grep -rl 'quince' memos"}, "memos/b.md"]
  answer: "memos/b.md mentions it."

- topic: how many files contain mention count grep
  files: "Files: memos/, memos/a.md, memos/b.md"
  task: "How many files in memos contain quince?"
  steps:
    - [bash, {command: "grep -rl 'quince' memos | wc -l"}, "2"]
  answer: "2 files contain it."

- topic: times word occurs occurrences appear count
  files: "Files: birds.txt\nbirds.txt (6 lines, in part):\n```\nwren\nkite wren\n...\n```"
  task: "How many times does the word wren occur in birds.txt?"
  steps:
    - [bash, {command: "grep -ow 'wren' birds.txt | wc -l"}, "4"]
  answer: "It occurs 4 times."

- topic: where function class defined definition source code py
  files: "Files: rig/, rig/a.py, rig/b.py"
  task: "Where is the function whisk defined?"
  steps:
    - [bash, {command: "grep -rn 'def whisk' ."}, "./rig/b.py:1:def whisk():"]
  answer: "It is defined in rig/b.py, line 1."

- topic: what value setting configured set look config
  files: "Files: pump.conf\npump.conf (5 lines, in part):\n```\nflow = 2\nhose = 5\n...\n```"
  task: "What is valve set to in pump.conf?"
  steps:
    - [sql, {query: "SELECT * FROM 'pump.conf' WHERE has(line, 'valve')"}, "line = valve = 7"]
  answer: "valve is 7."

- topic: compare differ difference changed between two diff
  files: "Files: u.txt, v.txt\nu.txt:\n```\noak\nash\n```\nv.txt:\n```\noak\nfir\n```"
  task: "How do u.txt and v.txt differ?"
  steps:
    - [bash, {command: "diff u.txt v.txt"}, "2c2\n< ash\n---\n> fir"]
  answer: "Line 2 is ash in u.txt and fir in v.txt."

- topic: missing absent only one list not other comm
  files: "Files: asked.txt, came.txt\nasked.txt:\n```\nivo\numa\n```\ncame.txt:\n```\nivo\n```"
  task: "Who is in asked.txt but not in came.txt?"
  steps:
    - [bash, {command: "grep -vxFf came.txt asked.txt"}, "uma"]
  answer: "Only uma is missing."

- topic: both common shared overlap intersection lists
  files: "Files: u.txt, v.txt\nu.txt:\n```\noak\nash\n```\nv.txt:\n```\noak\nfir\n```"
  task: "Which lines are in both u.txt and v.txt?"
  steps:
    - [bash, {command: "grep -xFf u.txt v.txt"}, "oak"]
  answer: "Only oak is in both."

- topic: which duplicate repeated twice appears uniq
  files: "Files: elm.txt\nelm.txt:\n```\noak\nash\noak\n```"
  task: "Which line is repeated in elm.txt?"
  steps:
    - [bash, {command: "sort elm.txt | uniq -d"}, "oak"]
  answer: "oak is repeated."

- topic: checksum hash sha256 md5 digest
  files: "Files: blob.bin"
  task: "Get the MD5 of blob.bin."
  steps:
    - [bash, {command: "md5sum blob.bin"}, "401b30e3b8b5d629635a5c613cdb7919  blob.bin"]
  answer: "It is 401b30e3b8b5d629635a5c613cdb7919."

# Looking things up in folders

- topic: how many files folder directory count
  files: "Files: takes/, takes/a.wav, takes/b.wav"
  task: "How many files are in takes?"
  steps:
    - [bash, {command: "find takes -type f | wc -l"}, "2"]
  answer: "There are 2 files."

- topic: how many files extension count recursively subfolders
  files: "Files: art/, art/a.svg, art/b.txt, art/x/, art/x/c.svg"
  task: "Count the .svg files under art."
  steps:
    - [bash, {command: "find art -name '*.svg' | wc -l"}, "2"]
  answer: "There are 2 .svg files."

- topic: find locate where path named file
  files: "Files: attic/, attic/box/, attic/box/fern.dat"
  task: "Where is fern.dat?"
  steps:
    - [bash, {command: "find . -name 'fern.dat'"}, "./attic/box/fern.dat"]
  answer: "It is at attic/box/fern.dat."

- topic: largest biggest file size folder bytes
  files: "Files: takes/, takes/a.wav, takes/b.wav"
  task: "Which file in takes is the biggest?"
  steps:
    - [sql, {query: "SELECT max(bytes), * FROM 'takes'"}, "max(bytes): 900, name: b.wav, bytes: 900"]
  answer: "b.wav is the biggest, at 900 bytes."

- topic: files larger bigger than size over find
  files: "Files: takes/, takes/a.wav, takes/b.wav"
  task: "Which files in takes are over 5 KB?"
  steps:
    - [bash, {command: "find takes -type f -size +5k"}, "takes/b.wav"]
  answer: "Only takes/b.wav is."

- topic: empty zero bytes which files find
  files: "Files: bin/, bin/a.dat, bin/b.dat"
  task: "Which files in bin are empty?"
  steps:
    - [bash, {command: "find bin -type f -empty"}, "bin/b.dat"]
  answer: "bin/b.dat is empty."

- topic: newest latest most recently modified file
  files: "Files: takes/, takes/a.wav, takes/b.wav"
  task: "Which file in takes is the newest?"
  steps:
    - [bash, {command: "ls -t takes | head -n 1"}, "b.wav"]
  answer: "b.wav is the newest."

- topic: disk space usage folder size du
  files: "Files: takes/, takes/a.wav, takes/b.wav"
  task: "How much space does takes use?"
  steps:
    - [bash, {command: "du -sh takes"}, "12K\ttakes"]
  answer: "It uses 12K."

# Logs

- topic: how many lines count matching errors warnings log
  files: "Files: kiln.log\nkiln.log (40 lines, in part):\n```\nlit\njam at door\n...\n```"
  task: "How many lines of kiln.log mention jam?"
  steps:
    - [sql, {query: "SELECT count(*) FROM 'kiln.log' WHERE has(line, 'jam')"}, "count(*) = 7"]
  answer: "7 lines mention jam."

- topic: first earliest error occurrence message when log
  files: "Files: kiln.log\nkiln.log (40 lines, in part):\n```\nlit\njam at door\n...\n```"
  task: "What was the first jam in kiln.log?"
  steps:
    - [sql, {query: "SELECT * FROM 'kiln.log' WHERE has(line, 'jam') LIMIT 1"}, "line = jam at door"]
  answer: "The first was \"jam at door\"."

- topic: last latest final reported value message log
  files: "Files: kiln.log\nkiln.log (40 lines, in part):\n```\nlit\njam at door\n...\n```"
  task: "What was the last jam in kiln.log?"
  steps:
    - [sql, {query: "SELECT * FROM 'kiln.log' WHERE has(line, 'jam') ORDER BY rowid DESC LIMIT 1"}, "line = jam at vent"]
  answer: "The last was \"jam at vent\"."

- topic: lowest minimum smallest best loss epoch step log
  files: "Files: laps.log\nlaps.log (5 lines, in part):\n```\nlap 1 secs 64\nlap 2 secs 61\n...\n```"
  task: "Which lap in laps.log had the lowest secs?"
  steps:
    - [sql, {query: "SELECT min(last_number), * FROM 'laps.log' WHERE has(line, 'secs')"}, "min(last_number): 57, line: lap 3 secs 57, last_number: 57"]
  answer: "Lap 3, with 57."

- topic: why job failed crashed died reason slurm out
  files: "Files: tow.out\ntow.out (23 lines, in part):\n```\nstart\nready\n...\n```"
  task: "Why did the job in tow.out fail?"
  steps:
    - [bash, {command: "tail -n 2 tow.out"}, "ok\nerror: no rope"]
  answer: "It failed with \"no rope\"."

- topic: sum add numbers total list
  files: "Files: tips.txt\ntips.txt (5 lines, in part):\n```\n4\n9\n...\n```"
  task: "Add up the numbers in tips.txt."
  steps:
    - [sql, {query: "SELECT sum(last_number) FROM 'tips.txt'"}, "sum(last_number) = 21"]
  answer: "They add up to 21."

# Tables and JSON

- topic: how many rows records entries count csv tsv
  files: "Files: rides.csv\nrides.csv (6 lines, in part):\n```\nday,mode,km\nmon,bus,8\n...\n```"
  task: "How many data rows has rides.csv?"
  steps:
    - [sql, {query: "SELECT count(*) FROM 'rides.csv'"}, "count(*) = 5"]
  answer: "It has 5 rows."

- topic: how many rows count where equals category csv
  files: "Files: rides.csv\nrides.csv (6 lines, in part):\n```\nday,mode,km\nmon,bus,8\n...\n```"
  task: "How many rides in rides.csv were by bus?"
  steps:
    - [sql, {query: "SELECT count(*) FROM 'rides.csv' WHERE mode = 'bus'"}, "count(*) = 3"]
  answer: "3 were by bus."

- topic: count rows above over greater more than csv
  files: "Files: rides.csv\nrides.csv (6 lines, in part):\n```\nday,mode,km\nmon,bus,8\n...\n```"
  task: "How many rows of rides.csv have km over 10?"
  steps:
    - [sql, {query: "SELECT count(*) FROM 'rides.csv' WHERE km > 10"}, "count(*) = 2"]
  answer: "2 rows are over 10."

- topic: count rows below under less fewer than csv
  files: "Files: rides.csv\nrides.csv (6 lines, in part):\n```\nday,mode,km\nmon,bus,8\n...\n```"
  task: "How many rides in rides.csv are under 9 km?"
  steps:
    - [sql, {query: "SELECT count(*) FROM 'rides.csv' WHERE km < 9"}, "count(*) = 3"]
  answer: "3 rides are under 9 km."

- topic: sum total column add csv tsv
  files: "Files: rides.csv\nrides.csv (6 lines, in part):\n```\nday,mode,km\nmon,bus,8\n...\n```"
  task: "What is the total km in rides.csv?"
  steps:
    - [sql, {query: "SELECT sum(km) FROM 'rides.csv'"}, "sum(km) = 60"]
  answer: "The total is 60 km."

- topic: sum total only category filtered group csv
  files: "Files: rides.csv\nrides.csv (6 lines, in part):\n```\nday,mode,km\nmon,bus,8\n...\n```"
  task: "Total the km for bus in rides.csv."
  steps:
    - [sql, {query: "SELECT sum(km) FROM 'rides.csv' WHERE mode = 'bus'"}, "sum(km) = 27"]
  answer: "The bus total is 27 km."

- topic: average mean column csv tsv
  files: "Files: rides.csv\nrides.csv (6 lines, in part):\n```\nday,mode,km\nmon,bus,8\n...\n```"
  task: "Give me the mean km in rides.csv."
  steps:
    - [sql, {query: "SELECT avg(km) FROM 'rides.csv'"}, "avg(km) = 12"]
  answer: "The mean is 12 km."

- topic: highest maximum largest top best row csv tsv
  files: "Files: rides.csv\nrides.csv (6 lines, in part):\n```\nday,mode,km\nmon,bus,8\n...\n```"
  task: "Which day in rides.csv has the highest km?"
  steps:
    - [sql, {query: "SELECT max(km), * FROM 'rides.csv'"}, "max(km): 31, day: tue, mode: bike, km: 31"]
  answer: "tue, with 31 km."

- topic: lowest minimum smallest cheapest row csv tsv
  files: "Files: rides.csv\nrides.csv (6 lines, in part):\n```\nday,mode,km\nmon,bus,8\n...\n```"
  task: "Which day in rides.csv has the lowest km?"
  steps:
    - [sql, {query: "SELECT min(km), * FROM 'rides.csv'"}, "min(km): 2, day: thu, mode: foot, km: 2"]
  answer: "thu, with 2 km."

- topic: distinct unique different values how many csv tsv
  files: "Files: cups.tsv\ncups.tsv (5 lines, in part):\n```\nwho\tdrink\nivo\ttea\n...\n```"
  task: "How many different drinks are in cups.tsv?"
  steps:
    - [sql, {query: "SELECT count(DISTINCT drink) FROM 'cups.tsv'"}, "count(DISTINCT drink) = 2"]
  answer: "There are 2 different drinks."

- topic: most common frequent often popular value csv tsv
  files: "Files: cups.tsv\ncups.tsv (5 lines, in part):\n```\nwho\tdrink\nivo\ttea\n...\n```"
  task: "Which drink is most frequent in cups.tsv?"
  steps:
    - [sql, {query: "SELECT drink, count(*) FROM 'cups.tsv' GROUP BY 1 ORDER BY 2 DESC LIMIT 3"}, "drink,count(*)\ntea,3\nmilk,1\n[2 rows]"]
  answer: "tea, 3 times."

- topic: look up row record value id csv
  files: "Files: rides.csv\nrides.csv (6 lines, in part):\n```\nday,mode,km\nmon,bus,8\n...\n```"
  task: "What is the km for wed in rides.csv?"
  steps:
    - [sql, {query: "SELECT * FROM 'rides.csv' WHERE day = 'wed'"}, "day: wed, mode: bus, km: 5"]
  answer: "It is 5 km."

- topic: how many columns fields header csv
  files: "Files: pets.csv\npets.csv:\n```\npet,kg\nrex,9\ntom,4\n```"
  task: "How many columns has pets.csv?"
  steps:
    - [bash, {command: "head -n 1 pets.csv | tr ',' '\\n' | wc -l"}, "2"]
  answer: "It has 2 columns."

- topic: extract column cut field save csv
  files: "Files: pets.csv\npets.csv:\n```\npet,kg\nrex,9\ntom,4\n```"
  task: "Save the kg of pets.csv as kg.txt, without the header."
  steps:
    - [sql, {query: "SELECT kg FROM 'pets.csv'", to: "kg.txt"}, "Created kg.txt (2 lines)."]
  answer: "The column is in kg.txt."

- topic: filter rows keep header subset save csv
  files: "Files: pets.csv\npets.csv:\n```\npet,kg\nrex,9\ntom,4\n```"
  task: "Put the header and the rex rows of pets.csv in rex.csv."
  steps:
    - [sql, {query: "SELECT * FROM 'pets.csv' WHERE pet = 'rex'", to: "rex.csv"}, "Created rex.csv (1 row)."]
  answer: "The rows are in rex.csv."

- topic: convert commas tabs delimiter separated csv tsv
  files: "Files: pets.csv\npets.csv:\n```\npet,kg\nrex,9\ntom,4\n```"
  task: "Convert pets.csv to pets.tsv."
  steps:
    - [sql, {query: "SELECT * FROM 'pets.csv'", to: "pets.tsv"}, "Created pets.tsv (2 rows)."]
  answer: "pets.tsv is tab-separated."

- topic: sort rows by column order table csv
  files: "Files: pets.csv\npets.csv:\n```\npet,kg\nrex,9\ntom,4\n```"
  task: "Sort pets.csv by kg into light.csv."
  steps:
    - [bash, {command: "(head -n 1 pets.csv; tail -n +2 pets.csv | sort -t, -k2,2n) > light.csv"}, "created light.csv"]
  answer: "The sorted rows are in light.csv."

- topic: what value key field read json
  files: "Files: boat.json\nboat.json (5 lines, in part):\n```\n{\n\"hull\": {\n...\n```"
  task: "What is beam in boat.json?"
  steps:
    - [sql, {query: "SELECT * FROM 'boat.json' WHERE has(line, 'beam')"}, "line = \"beam\": 3"]
  answer: "beam is 3."

- topic: how many items entries array count json
  files: "Files: pegs.json\npegs.json (5 lines, in part):\n```\n[\n4,\n...\n```"
  task: "How many items are in pegs.json?"
  steps:
    - [bash, {command: "python3 -c \"import json; print(len(json.load(open('pegs.json'))))\""}, "3"]
  answer: "It has 3 items."

- topic: pretty print format indent validate json
  files: "Files: oven.json\noven.json:\n```\n{\"heat\": 180, \"fan\": true}\n```"
  task: "Pretty-print oven.json into neat.json."
  steps:
    - [bash, {command: "python3 -m json.tool oven.json neat.json"}, "created neat.json"]
  answer: "neat.json is indented."

# File management

- topic: make create folder directory nested mkdir
  files: "Files: none"
  task: "Make the folder barn/loft."
  steps:
    - [bash, {command: "mkdir -p barn/loft"}, "created barn/loft/"]
  answer: "barn/loft now exists."

- topic: create empty blank file marker touch
  files: "Files: none"
  task: "Create an empty file called ripe.flag."
  steps:
    - [bash, {command: "touch ripe.flag"}, "created ripe.flag"]
  answer: "ripe.flag now exists."

- topic: create write new file containing text txt
  files: "Files: none"
  task: "Write \"back at noon\" to a new file door.txt."
  steps:
    - [write_file, {path: "door.txt", content: "back at noon\n"}, "Created door.txt (1 line)."]
  answer: "door.txt holds the text."

- topic: copy backup duplicate file cp bak
  files: "Files: map.dat"
  task: "Back up map.dat as map.dat.bak."
  steps:
    - [bash, {command: "cp map.dat map.dat.bak"}, "created map.dat.bak"]
  answer: "The copy is map.dat.bak."

- topic: copy all files into folder pattern
  files: "Files: a.svg, b.svg"
  task: "Copy the .svg files into art."
  steps:
    - [copy, {files: "*.svg", to: "art"}, "created art/a.svg, created art/b.svg"]
  answer: "They are copied to art."

- topic: copy whole folder directory recursively duplicate
  files: "Files: hive/, hive/a.dat"
  task: "Duplicate the hive folder as hive2."
  steps:
    - [bash, {command: "cp -r hive hive2"}, "created hive2/a.dat"]
  answer: "hive2 is a copy of hive."

- topic: move put files into folder mv
  files: "Files: a.ogg, b.ogg"
  task: "Move all .ogg files into tunes."
  steps:
    - [move, {files: "*.ogg", to: "tunes"}, "created tunes/a.ogg, created tunes/b.ogg, removed a.ogg, removed b.ogg"]
  answer: "They are now in tunes."

- topic: rename name call file mv
  files: "Files: blip.dat"
  task: "Rename blip.dat to echo.dat."
  steps:
    - [rename, {files: "blip.dat", to: "echo.dat"}, "created echo.dat, removed blip.dat"]
  answer: "It is now echo.dat."

- topic: rename all change extension suffix bulk
  files: "Files: a.htm, b.htm"
  task: "Change every .htm extension to .html."
  steps:
    - [rename, {files: "*.htm", to: "*.html"}, "created a.html, created b.html, removed a.htm, removed b.htm"]
  answer: "They now end in .html."

- topic: rename add prefix names each bulk
  files: "Files: a.ogg, b.ogg"
  task: "Prefix each .ogg name with live_."
  steps:
    - [rename, {files: "*.ogg", to: "live_*.ogg"}, "created live_a.ogg, created live_b.ogg, removed a.ogg, removed b.ogg"]
  answer: "They now start with live_."

- topic: rename replace spaces underscores filenames
  files: "Files: a b.ogg"
  task: "Swap spaces in the file names for underscores."
  steps:
    - [bash, {command: "for f in *' '*; do mv \"$f\" \"${f// /_}\"; done"}, "created a_b.ogg, removed a b.ogg"]
  answer: "The names now use underscores."

- topic: delete remove erase files rm
  files: "Files: a.swp, b.swp, c.dat"
  task: "Get rid of the .swp files."
  steps:
    - [delete, {files: "*.swp"}, "removed a.swp, removed b.swp"]
  answer: "The .swp files are gone."

- topic: delete remove recursively everywhere subfolders clean
  files: "Files: den/, den/a.orig, den/x/, den/x/b.orig"
  task: "Delete .orig files anywhere under den."
  steps:
    - [bash, {command: "find den -name '*.orig' -delete"}, "removed den/a.orig, removed den/x/b.orig"]
  answer: "The .orig files are gone."

- topic: delete remove whole folder directory
  files: "Files: husk/, husk/a.dat"
  task: "Remove the husk folder."
  steps:
    - [bash, {command: "rm -r husk"}, "removed husk/a.dat"]
  answer: "husk is gone."

- topic: delete remove empty zero byte files
  files: "Files: bin/, bin/a.dat, bin/b.dat"
  task: "Remove the empty files in bin."
  steps:
    - [bash, {command: "find bin -type f -empty -delete"}, "removed bin/b.dat"]
  answer: "The empty file is gone."

- topic: symlink symbolic link pointing ln shortcut
  files: "Files: map7.dat"
  task: "Make a symlink now.dat pointing to map7.dat."
  steps:
    - [bash, {command: "ln -sfn map7.dat now.dat"}, "created now.dat"]
  answer: "now.dat points to map7.dat."

- topic: executable runnable permission denied chmod sh
  files: "Files: mow.sh\nmow.sh:\n```\necho mown\n```"
  task: "Make mow.sh executable."
  steps:
    - [bash, {command: "chmod +x mow.sh"}, "changed mow.sh"]
  answer: "mow.sh is executable."

- topic: permissions private owner only readable chmod mode
  files: "Files: diary.dat"
  task: "Let only the owner read and write diary.dat."
  steps:
    - [bash, {command: "chmod 600 diary.dat"}, "changed diary.dat"]
  answer: "Its mode is now 600."

- topic: concatenate combine merge join files cat
  files: "Files: u.txt, v.txt\nu.txt:\n```\noak\n```\nv.txt:\n```\nfir\n```"
  task: "Combine u.txt and v.txt into uv.txt."
  steps:
    - [bash, {command: "cat u.txt v.txt > uv.txt"}, "created uv.txt"]
  answer: "Both are in uv.txt."

- topic: pack archive compress bundle tarball tar gz tgz
  files: "Files: photos/, photos/a.jpg"
  task: "Bundle the photos folder as photos.tar.gz."
  steps:
    - [bash, {command: "tar czf photos.tar.gz photos"}, "created photos.tar.gz"]
  answer: "The folder is in photos.tar.gz."

- topic: extract unpack untar archive tar gz tgz
  files: "Files: kit.tar.gz"
  task: "Unpack kit.tar.gz into shed."
  steps:
    - [bash, {command: "mkdir -p shed && tar xf kit.tar.gz -C shed"}, "created shed/a.dat"]
  answer: "It is unpacked in shed."

- topic: list inside contents archive tar gz
  files: "Files: kit.tar.gz"
  task: "What is inside kit.tar.gz?"
  steps:
    - [bash, {command: "tar tf kit.tar.gz"}, "a.dat"]
  answer: "It holds a.dat."

- topic: gzip compress single file gz
  files: "Files: map.dat"
  task: "Gzip map.dat."
  steps:
    - [bash, {command: "gzip map.dat"}, "created map.dat.gz, removed map.dat"]
  answer: "It is now map.dat.gz."

- topic: gunzip decompress uncompress gz
  files: "Files: map.dat.gz"
  task: "Decompress map.dat.gz."
  steps:
    - [bash, {command: "gunzip map.dat.gz"}, "created map.dat, removed map.dat.gz"]
  answer: "It is now map.dat."

- topic: zip pack compress archive folder
  files: "Files: hive/, hive/a.dat"
  task: "Zip the hive folder as hive.zip."
  steps:
    - [bash, {command: "zip -qr hive.zip hive"}, "created hive.zip"]
  answer: "The folder is in hive.zip."

- topic: unzip extract unpack zip
  files: "Files: kit.zip"
  task: "Unzip kit.zip into shed."
  steps:
    - [bash, {command: "unzip -q kit.zip -d shed"}, "created shed/a.dat"]
  answer: "It is unpacked in shed."

- topic: split chunks pieces parts divide
  files: "Files: birds.txt\nbirds.txt (6 lines, in part):\n```\nwren\nkite\n...\n```"
  task: "Split birds.txt into 3-line pieces named bit_."
  steps:
    - [bash, {command: "split -l 3 birds.txt bit_"}, "created bit_aa, created bit_ab"]
  answer: "The pieces are bit_aa and bit_ab."

# Text transformations

- topic: replace substitute every occurrence word typo sed
  files: "Files: elm.txt\nelm.txt:\n```\noak\nash\noak\n```"
  task: "Replace every oak with yew in elm.txt."
  steps:
    - [bash, {command: "sed -i 's/oak/yew/g' elm.txt"}, "changed elm.txt"]
  answer: "Every oak is now yew."

- topic: replace across all files everywhere substitute
  files: "Files: memos/, memos/a.md, memos/b.md"
  task: "Change pear to plum in all files in memos."
  steps:
    - [bash, {command: "find memos -type f -exec sed -i 's/pear/plum/g' {} +"}, "changed memos/a.md, changed memos/b.md"]
  answer: "pear is now plum throughout memos."

- topic: delete remove drop lines containing matching
  files: "Files: elm.txt\nelm.txt:\n```\noak\nash\noak\n```"
  task: "Drop the lines with ash from elm.txt."
  steps:
    - [bash, {command: "sed -i '/ash/d' elm.txt"}, "changed elm.txt"]
  answer: "The ash lines are gone."

- topic: remove strip blank empty lines
  files: "Files: gap.txt\ngap.txt:\n```\noak\n\nash\n```"
  task: "Strip the blank lines from gap.txt."
  steps:
    - [bash, {command: "sed -i '/^ *$/d' gap.txt"}, "changed gap.txt"]
  answer: "The blank lines are gone."

- topic: save extract matching lines containing grep filter log
  files: "Files: kiln.log\nkiln.log (40 lines, in part):\n```\nlit\njam at door\n...\n```"
  task: "Save the jam lines of kiln.log to jams.txt."
  steps:
    - [sql, {query: "SELECT * FROM 'kiln.log' WHERE has(line, 'jam')", to: "jams.txt"}, "Created jams.txt (3 lines)."]
  answer: "They are in jams.txt."

- topic: save lines without except excluding not containing
  files: "Files: elm.txt\nelm.txt:\n```\noak\nash\noak\n```"
  task: "Write the lines of elm.txt without oak to rest.txt."
  steps:
    - [bash, {command: "grep -v 'oak' elm.txt > rest.txt"}, "created rest.txt"]
  answer: "They are in rest.txt."

- topic: sort alphabetically order lines save
  files: "Files: elm.txt\nelm.txt:\n```\noak\nash\noak\n```"
  task: "Sort elm.txt into az.txt."
  steps:
    - [bash, {command: "sort elm.txt > az.txt"}, "created az.txt"]
  answer: "The sorted lines are in az.txt."

- topic: sort numbers numerically descending largest reverse
  files: "Files: tips.txt\ntips.txt:\n```\n4\n19\n7\n```"
  task: "Sort tips.txt, largest first, into down.txt."
  steps:
    - [bash, {command: "sort -nr tips.txt > down.txt"}, "created down.txt"]
  answer: "The sorted numbers are in down.txt."

- topic: deduplicate remove duplicates unique sorted save
  files: "Files: elm.txt\nelm.txt:\n```\noak\nash\noak\n```"
  task: "Save the unique lines of elm.txt as once.txt."
  steps:
    - [bash, {command: "sort -u elm.txt > once.txt"}, "created once.txt"]
  answer: "They are in once.txt, sorted."

- topic: save first top lines head
  files: "Files: birds.txt\nbirds.txt (6 lines, in part):\n```\nwren\nkite\n...\n```"
  task: "Put the first 3 lines of birds.txt in few.txt."
  steps:
    - [bash, {command: "head -n 3 birds.txt > few.txt"}, "created few.txt"]
  answer: "They are in few.txt."

- topic: save last bottom lines tail
  files: "Files: birds.txt\nbirds.txt (6 lines, in part):\n```\nwren\nkite\n...\n```"
  task: "Save the last 2 lines of birds.txt as end.txt."
  steps:
    - [bash, {command: "tail -n 2 birds.txt > end.txt"}, "created end.txt"]
  answer: "They are in end.txt."

- topic: uppercase lowercase capitals case convert tr
  files: "Files: elm.txt\nelm.txt:\n```\noak\nash\noak\n```"
  task: "Write elm.txt in uppercase to loud.txt."
  steps:
    - [bash, {command: "tr a-z A-Z < elm.txt > loud.txt"}, "created loud.txt"]
  answer: "loud.txt is in uppercase."

- topic: paste side by side columns pair
  files: "Files: u.txt, v.txt\nu.txt:\n```\noak\n```\nv.txt:\n```\n12\n```"
  task: "Put u.txt and v.txt side by side in uv.csv."
  steps:
    - [bash, {command: "paste -d, u.txt v.txt > uv.csv"}, "created uv.csv"]
  answer: "They are paired in uv.csv."

- topic: append add line end bottom entry
  files: "Files: elm.txt\nelm.txt:\n```\noak\nash\noak\n```"
  task: "Add larch to the end of elm.txt."
  steps:
    - [append, {path: "elm.txt", line: "larch"}, "changed elm.txt"]
  answer: "larch is the last line."

- topic: insert prepend add top beginning header shebang
  files: "Files: elm.txt\nelm.txt:\n```\noak\nash\noak\n```"
  task: "Insert TREES at the top of elm.txt."
  steps:
    - [bash, {command: "sed -i '1i TREES' elm.txt"}, "changed elm.txt"]
  answer: "TREES is the first line."

- topic: save list filenames listing folder ls
  files: "Files: takes/, takes/a.wav, takes/b.wav"
  task: "List the file names in takes into reel.txt."
  steps:
    - [bash, {command: "ls takes > reel.txt"}, "created reel.txt"]
  answer: "The names are in reel.txt."

# Config files

- topic: set change update setting value config ini cfg conf
  files: "Files: pump.ini\npump.ini:\n```\n[pump]\nflow = 2\n```"
  task: "Set flow to 6 in pump.ini."
  steps:
    - [patch, {path: "pump.ini", old: "flow = 2", new: "flow = 6"}, "Changed pump.ini in 1 place:\n2: flow = 6"]
  answer: "flow is now 6."

- topic: add new setting key under section ini toml
  files: "Files: pump.ini\npump.ini:\n```\n[pump]\nflow = 2\n[tank]\n```"
  task: "Add hose = 5 under [pump] in pump.ini."
  steps:
    - [patch, {path: "pump.ini", old: "[pump]", new: "[pump]\nhose = 5"}, "Changed pump.ini in 1 place:\n1: [pump]\n2: hose = 5"]
  answer: "hose is set under [pump]."

- topic: add new environment variable env
  files: "Files: shop.env\nshop.env:\n```\nTILL=1\n```"
  task: "Add AISLE=9 to shop.env."
  steps:
    - [append, {path: "shop.env", line: "AISLE=9"}, "changed shop.env"]
  answer: "AISLE is now set."

- topic: set change update value yaml yml
  files: "Files: loom.yaml\nloom.yaml:\n```\nweave:\n  rows: 12\n```"
  task: "In loom.yaml, make rows 40."
  steps:
    - [patch, {path: "loom.yaml", old: "rows: 12", new: "rows: 40"}, "Changed loom.yaml in 1 place:\n2:   rows: 40"]
  answer: "rows is now 40."

- topic: set change update enable disable value json
  files: "Files: oven.json\noven.json:\n```\n{\"heat\": 180, \"fan\": true}\n```"
  task: "Turn fan off in oven.json."
  steps:
    - [patch, {path: "oven.json", old: "\"fan\": true", new: "\"fan\": false"}, "Changed oven.json in 1 place:\n1: {\"heat\": 180, \"fan\": false}"]
  answer: "fan is now false."

- topic: add new key field json
  files: "Files: oven.json\noven.json:\n```\n{\"heat\": 180, \"fan\": true}\n```"
  task: "Add rack: 2 to oven.json."
  steps:
    - [patch, {path: "oven.json", old: "\"heat\"", new: "\"rack\": 2, \"heat\""}, "Changed oven.json in 1 place:\n1: {\"rack\": 2, \"heat\": 180, \"fan\": true}"]
  answer: "rack is now 2."

- topic: bump version update pin dependency toml
  files: "Files: gear.toml\ngear.toml:\n```\nversion = \"0.6.1\"\n```"
  task: "Bump gear.toml to version 0.7.0."
  steps:
    - [patch, {path: "gear.toml", old: "0.6.1", new: "0.7.0"}, "Changed gear.toml in 1 place:\n1: version = \"0.7.0\""]
  answer: "The version is now 0.7.0."

- topic: remove delete unset setting key option config
  files: "Files: pump.ini\npump.ini:\n```\nflow = 2\nhose = 5\n```"
  task: "Take the hose setting out of pump.ini."
  steps:
    - [bash, {command: "sed -i '/^hose/d' pump.ini"}, "changed pump.ini"]
  answer: "hose is gone."

- topic: comment out disable line setting
  files: "Files: pump.conf\npump.conf:\n```\nhose = 5\n```"
  task: "Comment out hose in pump.conf."
  steps:
    - [patch, {path: "pump.conf", old: "hose = 5", new: "# hose = 5"}, "Changed pump.conf in 1 place:\n1: # hose = 5"]
  answer: "hose is commented out."

- topic: uncomment enable restore commented line
  files: "Files: pump.conf\npump.conf:\n```\n# hose = 5\n```"
  task: "Uncomment hose in pump.conf."
  steps:
    - [patch, {path: "pump.conf", old: "# hose = 5", new: "hose = 5"}, "Changed pump.conf in 1 place:\n1: hose = 5"]
  answer: "hose is active again."

- topic: change variable compiler flags makefile
  files: "Files: Makefile\nMakefile:\n```\nOPT = -Os\n```"
  task: "Use -Og for OPT in the Makefile."
  steps:
    - [patch, {path: "Makefile", old: "OPT = -Os", new: "OPT = -Og"}, "Changed Makefile in 1 place:\n1: OPT = -Og"]
  answer: "OPT is now -Og."

# Code changes and bugs

- topic: rename function variable identifier refactor py
  files: "Files: mix.py\nmix.py:\n```\ndef stir():\n    pass\nstir()\n```"
  task: "Rename stir to whisk in mix.py."
  steps:
    - [bash, {command: "sed -i 's/\\bstir\\b/whisk/g' mix.py"}, "changed mix.py"]
  answer: "stir is now whisk."

- topic: change default constant parameter argument py
  files: "Files: mix.py\nmix.py:\n```\ndef stir(turns=3):\n    return turns\n```"
  task: "Make turns default to 8 in mix.py."
  steps:
    - [patch, {path: "mix.py", old: "turns=3", new: "turns=8"}, "Changed mix.py in 1 place:\n1: def stir(turns=8):"]
  answer: "The default is now 8."

- topic: add define new function returns py
  files: "Files: mix.py\nmix.py:\n```\nCUP = 250\n```"
  task: "Add a function triple(n) to mix.py."
  steps:
    - [append, {path: "mix.py", line: "def triple(n):\n    return n * 3"}, "changed mix.py"]
  answer: "mix.py now has triple."

- topic: fix missing import nameerror not defined py
  files: "Files: arc.py\narc.py:\n```\nprint(math.tau)\n```"
  task: "arc.py says math is not defined."
  steps:
    - [bash, {command: "sed -i '1i import math' arc.py"}, "changed arc.py"]
  answer: "arc.py now imports math."

- topic: fix bug wrong result returns operator py
  files: "Files: plot.py\nplot.py:\n```\ndef area(w, h):\n    return w + h\n```"
  task: "area in plot.py gives the wrong result."
  steps:
    - [patch, {path: "plot.py", old: "w + h", new: "w * h"}, "Changed plot.py in 1 place:\n2:     return w * h"]
  answer: "area now multiplies."

- topic: fix off by one range loop skips py
  files: "Files: hop.py\nhop.py:\n```\nfor i in range(1, 4):\n    print(i)\n```"
  task: "hop.py should count to 4 but stops at 3."
  steps:
    - [patch, {path: "hop.py", old: "range(1, 4)", new: "range(1, 5)"}, "Changed hop.py in 1 place:\n1: for i in range(1, 5):"]
  answer: "It now counts to 4."

- topic: fix syntax error syntaxerror colon py
  files: "Files: hop.py\nhop.py:\n```\nif 2 > 1\n    print(2)\n```"
  task: "Fix the syntax error in hop.py."
  steps:
    - [patch, {path: "hop.py", old: "if 2 > 1", new: "if 2 > 1:"}, "Changed hop.py in 1 place:\n1: if 2 > 1:"]
  answer: "The missing colon is added."

- topic: fix crash typeerror string int traceback py
  files: "Files: age.py\nage.py:\n```\nprint('age ' + 7)\n```"
  task: "age.py crashes; fix it."
  steps:
    - [bash, {command: "python3 age.py 2>&1 | tail -n 1"}, "TypeError: can only concatenate str (not \"int\") to str"]
    - [patch, {path: "age.py", old: "+ 7", new: "+ str(7)"}, "Changed age.py in 1 place:\n1: print('age ' + str(7))"]
  answer: "The number is now made a string."

- topic: fix typo misspelled variable name py
  files: "Files: jug.py\njug.py:\n```\nlitres = 2\nprint(liters)\n```"
  task: "Fix the misspelled name in jug.py."
  steps:
    - [patch, {path: "jug.py", old: "print(liters)", new: "print(litres)"}, "Changed jug.py in 1 place:\n2: print(litres)"]
  answer: "It now prints litres."

- topic: fix shell bash script command not found sh
  files: "Files: mow.sh\nmow.sh:\n```\nlawn = 3\necho $lawn\n```"
  task: "mow.sh says \"lawn: command not found\"."
  steps:
    - [patch, {path: "mow.sh", old: "lawn = 3", new: "lawn=3"}, "Changed mow.sh in 1 place:\n1: lawn=3"]
  answer: "The spaces around = are gone."

# Scripts, Slurm and running things

- topic: write create shell bash script prints sh
  files: "Files: none"
  task: "Write a script bell.sh that prints ding."
  steps:
    - [write_file, {path: "bell.sh", content: "#!/bin/bash\necho ding\n"}, "Created bell.sh (2 lines)."]
    - [bash, {command: "chmod +x bell.sh"}, "changed bell.sh"]
  answer: "bell.sh prints ding."

- topic: write create python script program argument py
  files: "Files: none"
  task: "Write twice.py to print double its argument."
  steps:
    - [write_file, {path: "twice.py", content: "import sys\nprint(int(sys.argv[1]) * 2)\n"}, "Created twice.py (2 lines)."]
  answer: "twice.py prints double its argument."

- topic: write create slurm job batch script sbatch
  files: "Files: none"
  task: "Write Slurm script tow.sh: name tow, 3 CPUs, 6G, 5 hours, running ./tow."
  steps:
    - [write_file, {path: "tow.sh", content: "#!/bin/bash\n#SBATCH --job-name=tow\n#SBATCH --cpus-per-task=3\n#SBATCH --mem=6G\n#SBATCH --time=05:00:00\n./tow\n"}, "Created tow.sh (6 lines)."]
  answer: "tow.sh is ready to submit."

- topic: change raise time limit memory partition slurm sbatch
  files: "Files: tow.sh\ntow.sh:\n```\n#!/bin/bash\n#SBATCH --time=05:00:00\n./tow\n```"
  task: "Give the job in tow.sh 9 hours."
  steps:
    - [patch, {path: "tow.sh", old: "--time=05:00:00", new: "--time=09:00:00"}, "Changed tow.sh in 1 place:\n2: #SBATCH --time=09:00:00"]
  answer: "The limit is now 9 hours."

- topic: add directive request gpu array slurm sbatch
  files: "Files: tow.sh\ntow.sh:\n```\n#!/bin/bash\n#SBATCH --time=05:00:00\n./tow\n```"
  task: "Make tow.sh ask for 3 GPUs."
  steps:
    - [bash, {command: "sed -i '1a #SBATCH --gres=gpu:3' tow.sh"}, "changed tow.sh"]
  answer: "tow.sh now asks for 3 GPUs."

- topic: run execute script prints output py
  files: "Files: dice.py\ndice.py:\n```\nprint(7 * 13)\n```"
  task: "What does dice.py print?"
  steps:
    - [bash, {command: "python3 dice.py"}, "91"]
  answer: "It prints 91."

- topic: run save output redirect capture stdout
  files: "Files: mow.sh\nmow.sh:\n```\necho mown\n```"
  task: "Run mow.sh and save its output in mow.out."
  steps:
    - [bash, {command: "bash mow.sh > mow.out"}, "created mow.out"]
  answer: "The output is in mow.out."

- topic: run tests pass failing pytest suite
  files: "Files: test_jug.py"
  task: "Do the tests pass?"
  steps:
    - [bash, {command: "pytest -q | tail -n 1"}, "1 passed in 0.01s"]
  answer: "Yes, 1 test passed."

- topic: build run make target compile
  files: "Files: Makefile"
  task: "Build the pie target."
  steps:
    - [bash, {command: "make pie"}, "created pie"]
  answer: "pie is built."

# Git

- topic: git commit stage save changes message
  files: "Files: map.dat"
  task: "Commit everything as \"Add lake\"."
  steps:
    - [bash, {command: "git add -A && git commit -m 'Add lake'"}, "[trunk 28f22cc] Add lake\n 1 file changed, 1 insertion(+)"]
  answer: "The changes are committed."

- topic: git status uncommitted modified untracked
  files: "Files: map.dat"
  task: "Which files have uncommitted changes?"
  steps:
    - [bash, {command: "git status --short"}, " M map.dat"]
  answer: "map.dat is modified."

- topic: git last latest commit message author history
  files: "Files: map.dat"
  task: "What was the last commit?"
  steps:
    - [bash, {command: "git log -1 --format='%an: %s'"}, "Uma: Draw map"]
  answer: "\"Draw map\", by Uma."

- topic: git create new branch switch checkout
  files: "Files: map.dat"
  task: "Start a branch called thaw."
  steps:
    - [bash, {command: "git switch -c thaw"}, "Switched to a new branch 'thaw'"]
  answer: "The branch is now thaw."

- topic: git which current branch
  files: "Files: map.dat"
  task: "Which branch is this?"
  steps:
    - [bash, {command: "git branch --show-current"}, "trunk"]
  answer: "The branch is trunk."

- topic: git discard undo revert restore changes
  files: "Files: map.dat"
  task: "Discard my edits to map.dat."
  steps:
    - [bash, {command: "git restore map.dat"}, "changed map.dat"]
  answer: "map.dat is as last committed."

# Two-step chores

- topic: backup first then edit change original
  files: "Files: pump.ini\npump.ini:\n```\nflow = 2\n```"
  task: "Copy pump.ini to pump.old, then set flow to 6."
  steps:
    - [bash, {command: "cp pump.ini pump.old"}, "created pump.old"]
    - [patch, {path: "pump.ini", old: "flow = 2", new: "flow = 6"}, "Changed pump.ini in 1 place:\n1: flow = 6"]
  answer: "flow is 6; the original is pump.old."

- topic: archive then delete remove original tar
  files: "Files: husk/, husk/a.dat"
  task: "Pack husk as husk.tgz, then delete the folder."
  steps:
    - [bash, {command: "tar czf husk.tgz husk && rm -r husk"}, "created husk.tgz, removed husk/a.dat"]
  answer: "Only husk.tgz remains."

- topic: count write save number result file
  files: "Files: kiln.log\nkiln.log (40 lines, in part):\n```\nlit\njam at door\n...\n```"
  task: "Count the jam lines in kiln.log and write the number to n.txt."
  steps:
    - [bash, {command: "grep -c 'jam' kiln.log > n.txt"}, "created n.txt"]
  answer: "The count is in n.txt."
