#!/bin/sh
# Prints the date that is $1 days from today. The second form is for macOS.
date -d "+$1 days" +%F 2>/dev/null || date -v "+$1d" +%F
