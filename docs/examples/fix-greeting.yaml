apiVersion: hangar.dev/v1alpha1
kind: Session
metadata:
  name: fix-greeting
  namespace: hangar-sandboxes
spec:
  repository: app
  person: member1@example.com
---
apiVersion: hangar.dev/v1alpha1
kind: Dispatch
metadata:
  name: fix-greeting-1
  namespace: hangar-sandboxes
spec:
  session: fix-greeting
  person: member1@example.com
  # The demo's scripted model has a stored script for these words.
  prompt: ./test.sh fails because the greeting is misspelt. Fix it and commit.
