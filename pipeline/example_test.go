package pipeline_test

import (
	"context"
	"fmt"
	"log"

	"github.com/sqsflow/sqsflow/pipeline"
)

func ExampleConfig_Identify() {
	config, err := pipeline.Parse("sqsflow.yaml", []byte(`
queues:
  - name: orders
pipelines:
  ship:
    key: ${ [.input.shop, .input.order] }
    workflow: {type: ShipOrder, task_queue: shipping}
`))
	if err != nil {
		log.Fatal(err)
	}
	payload := map[string]any{"shop": "north", "order": 42}
	work, err := config.Identify(context.Background(), config.Queues[0], payload, pipeline.Message{})
	fmt.Println(work.ID, err)
	// Output: ship.north.42 <nil>
}

func ExampleParse() {
	_, err := pipeline.Parse("sqsflow.yaml", []byte(`results: s3://results
pipelines:
  count:
    key: ${ .input.id }
    steps:
      - name: words
        timeout: 30
        jq: {n: .input.text | length}
        optinal: true
`))
	fmt.Println(err)
	// Output:
	// sqsflow.yaml:7: timeout has no unit; for seconds, write `timeout: 30s`
	// sqsflow.yaml:8: YAML reads this jq program as a map or a list, not as text; quote it: jq: '{n: .input.text | length}'
	// sqsflow.yaml:9: a step has no field "optinal"; did you mean "optional"?
}

func ExampleTemplate_URL() {
	template, err := pipeline.NewTemplate("https://cms.example/docs/${ .input }")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(template.URL(context.Background(), &pipeline.Scope{Input: "2024/report"}))
	// Output: https://cms.example/docs/2024%2Freport <nil>
}
