#!/bin/sh
if [ "$(./greet.sh Hangar)" = "Hello, Hangar!" ]; then
  echo "1 test passed"
else
  echo "1 test failed"
  exit 1
fi
