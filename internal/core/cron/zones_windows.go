package cron

import _ "time/tzdata" // Windows has no database of time zones that Go can read
