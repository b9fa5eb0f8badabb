package soak

import "slices"

// The names of the kinds that the checker or the downstream treats specially.
const (
	kindEach      = "each"
	kindHandoff   = "handoff"
	kindGo        = "go"
	kindGoSaga    = "gosaga"
	kindFallback  = "fallback"
	kindSignal    = "signal"
	kindSingleton = "singleton"
	kindCache     = "cache"
	kindPivot     = "pivot"
)

// kind is a pipeline, and the jobs that are sent to it.
type kind struct {
	name   string
	weight int
	// pipeline has the pipeline's fields, apart from its key.
	pipeline string
	// refusedPercent of the jobs are refused by one of refusedPaths, and slowPercent have a slow call to one of slowPaths.
	refusedPercent, slowPercent int
	refusedPaths, slowPaths     []string
}

const (
	itemField    = "item: .item"
	afterFirst   = "after: [.steps.first.serial]"
	afterReserve = "after: [.steps.reserve.serial]"
	afterCharge  = "after: [.steps.charge.serial]"
	twoSerials   = ".steps.first.serial, .steps.second.serial"
)

var onlySecond = []string{secondPath}

// formatTwoSteps returns a pipeline that calls firstPath and then secondPath.
func formatTwoSteps(stepFields string) string {
	return formatSteps(twoSerials, formatStep(firstPath, stepFields), formatStep(secondPath, stepFields, afterFirst))
}

// format1Kinds are the kinds that commit 26a663d can run.
var format1Kinds = []kind{
	{name: "local", weight: 30, pipeline: formatTwoSteps(localFields), refusedPercent: 2, refusedPaths: onlySecond},
	{
		name: "heartbeating", weight: 8, pipeline: formatTwoSteps(regularFields),
		refusedPercent: 2, refusedPaths: onlySecond, slowPercent: 40, slowPaths: []string{firstPath, secondPath},
	},
	{
		name: kindEach, weight: 4, refusedPercent: 2, refusedPaths: onlySecond,
		pipeline: formatSteps(".steps.first[].serial, .steps.second.serial",
			formatStep(firstPath, eachFields+localFields, itemField),
			formatStep(secondPath, regularFields, "after: [.steps.first[].serial]")),
	},
	{
		name: "saga", weight: 7,
		refusedPercent: 40, refusedPaths: []string{chargePath, shipPath, shipPath}, slowPercent: 15, slowPaths: []string{chargePath, undoPath},
		pipeline: formatSteps(".steps.ship.serial",
			formatStep(reservePath, undoFields), formatStep(chargePath, undoFields, afterReserve), formatStep(shipPath, localFields, afterCharge)),
	},
}

var allKinds = slices.Concat(format1Kinds, []kind{
	{
		name: kindHandoff, weight: 14, pipeline: formatTwoSteps(handoffFields),
		refusedPercent: 2, refusedPaths: onlySecond, slowPercent: 3, slowPaths: []string{firstPath, secondPath},
	},
	{
		name: kindGo, weight: 6, pipeline: formatGoPipeline(kindGo),
		refusedPercent: 5, refusedPaths: onlySecond, slowPercent: 5, slowPaths: []string{firstPath, secondPath},
	},
	{
		name: kindGoSaga, weight: 4, pipeline: formatGoPipeline(kindGoSaga),
		refusedPercent: 40, refusedPaths: []string{chargePath, shipPath}, slowPercent: 15, slowPaths: []string{chargePath, undoPath},
	},
	{
		name: "block", weight: 3, refusedPercent: 10, refusedPaths: onlySecond, slowPercent: 10, slowPaths: onlySecond,
		pipeline: formatSteps(".steps.items[].serial",
			formatBlock(formatStep(firstPath, localFields, itemField), formatStep(secondPath, regularFields, itemField, afterFirst))),
	},
	{
		name: "blocksaga", weight: 2, refusedPercent: 50, refusedPaths: []string{shipPath},
		pipeline: formatSteps(".steps.ship.serial",
			formatBlock(formatStep(reservePath, undoFields, itemField), formatStep(chargePath, undoFields, itemField, afterReserve)),
			formatStep(shipPath, localFields, "after: [.steps.items[].serial]")),
	},
	{
		name: "loop", weight: 3, refusedPercent: 40, refusedPaths: []string{shipPath},
		pipeline: formatSteps(".steps.ship.serial",
			formatStep(reservePath, `repeat: {until: '${ .iteration + 1 == .input.items }', max_iterations: 5}, `+undoFields,
				"item: (.iteration + 1)", "after: [.previous.serial // empty]"),
			formatStep(shipPath, localFields, afterReserve)),
	},
	{
		name: kindFallback, weight: 3, refusedPercent: 50, refusedPaths: []string{primaryPath}, slowPercent: 10, slowPaths: []string{primaryPath},
		pipeline: formatSteps(".steps.second.serial",
			formatStep(primaryPath, "fallback: [{"+formatCall(backupPath, undoFields, jobField)+"}], "+undoFields),
			formatStep(secondPath, localFields, "after: [.steps.primary.serial]")),
	},
	{
		name: kindSignal, weight: 4, refusedPercent: 10, refusedPaths: onlySecond,
		pipeline: formatSteps(twoSerials,
			formatStep(firstPath, regularFields),
			`{name: pause, sleep: 300ms}`,
			`{name: approval, wait_for_signal: 1d, expect: '${ .output.approved }'}`,
			formatStep(secondPath, localFields, afterFirst, "approved: .steps.approval.approved")),
	},
	{
		name: kindSingleton, weight: 6, slowPercent: 5, slowPaths: onlySecond,
		pipeline: `singleton: {key: '${ .input.document }', version: '${ .input.revision }'}, deadline: 1d, ` + formatTwoSteps(regularFields),
	},
	{
		name: kindCache, weight: 4, refusedPercent: 5, refusedPaths: onlySecond,
		pipeline: formatSteps(".steps.lookup.serial, .steps.second.serial",
			"{name: lookup, cache_ttl: 1d, "+formatCall(lookupPath, regularFields, "topic: .input.topic")+"}",
			formatStep(secondPath, localFields, "after: [.steps.lookup.serial]")),
	},
	{
		name: kindPivot, weight: 2, refusedPercent: 50, refusedPaths: []string{chargePath, secondPath}, slowPercent: 15, slowPaths: []string{shipPath},
		pipeline: formatSteps(".steps.second.serial",
			formatStep(reservePath, undoFields), formatStep(chargePath, undoFields, afterReserve),
			formatStep(shipPath, "pivot: true, "+regularFields, afterCharge), formatStep(secondPath, localFields, "after: [.steps.ship.serial]")),
	},
})
