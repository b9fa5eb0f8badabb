package engine_test

import "testing"

func TestNestedListsPastTheirLimitFailBeforeAnyItemRuns(t *testing.T) {
	const steps = `
- name: books
  each: ${ [range(11)] }
  parallel: 1
  steps:
    - name: chapters
      each: ${ [range(10)] }
      parallel: 1
      steps:
        - {name: pages, each: "${ [range(10000)] }", CALL(page)}`
	newFixture(t, steps).requireRun("too_large: step books[0].chapters[0].pages: `each` gave 10000 items for one of 110 enclosing items")
}
