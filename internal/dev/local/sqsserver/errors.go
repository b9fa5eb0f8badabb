package sqsserver

import (
	"errors"
	"fmt"
	"net/http"
)

// An apiError has two names: the shape selects an SDK's error type, and the
// code, which dates from the Query protocol, is what the SDK reports.
type apiError struct {
	shape, code string
	status      int
	message     string
}

const legacyPrefix = "AWS.SimpleQueueService."

var (
	errNoQueue          = apiError{"QueueDoesNotExist", legacyPrefix + "NonExistentQueue", 400, "The specified queue does not exist."}
	errQueueExists      = apiError{"QueueNameExists", "QueueAlreadyExists", 400, ""}
	errDeletedRecently  = newLegacyAPIError("QueueDeletedRecently", 400, "You must wait 60 seconds after deleting a queue before you can create another with the same name.")
	errPurgeInProgress  = newLegacyAPIError("PurgeQueueInProgress", 403, "Only one PurgeQueue operation is allowed every 60 seconds.")
	errUnsupported      = newLegacyAPIError("UnsupportedOperation", 400, "")
	errEmptyBatch       = newLegacyAPIError("EmptyBatchRequest", 400, "There should be at least one entry in the request.")
	errTooManyEntries   = newLegacyAPIError("TooManyEntriesInBatchRequest", 400, "Maximum number of entries per request are 10.")
	errRepeatedEntryID  = newLegacyAPIError("BatchEntryIdsNotDistinct", 400, "Two or more batch entries have the same Id.")
	errInvalidEntryID   = newLegacyAPIError("InvalidBatchEntryId", 400, "A batch entry id can only contain alphanumeric characters, hyphens and underscores. It can be at most 80 letters long.")
	errBatchTooLong     = newLegacyAPIError("BatchRequestTooLong", 400, "Batch requests cannot be longer than 1048576 bytes.")
	errInvalidReceipt   = newAPIError("ReceiptHandleIsInvalid", 404, "The input receipt handle is invalid.")
	errOverLimit        = newAPIError("OverLimit", 403, "The maximum number of in flight messages is reached.")
	errThrottled        = newAPIError("RequestThrottled", 403, "Request is throttled.")
	errInvalidContents  = newAPIError("InvalidMessageContents", 400, "The message body contains a character outside #x9 | #xA | #xD | #x20 to #xD7FF | #xE000 to #xFFFD | #x10000 to #x10FFFF.")
	errAttributeName    = newAPIError("InvalidAttributeName", 400, "")
	errAttributeValue   = newAPIError("InvalidAttributeValue", 400, "")
	errSerialization    = newAPIError("SerializationException", 400, "")
	errInternal         = newAPIError("InternalError", 500, "")
	errUnavailable      = newAPIError("ServiceUnavailable", 503, "The server is shutting down.")
	errInvalidParameter = apiError{"InvalidParameterValueException", "InvalidParameterValue", 400, ""}
	errMissingParameter = apiError{"MissingRequiredParameterException", "MissingParameter", 400, ""}
)

func newAPIError(name string, status int, message string) apiError {
	return apiError{name, name, status, message}
}

func newLegacyAPIError(name string, status int, message string) apiError {
	return apiError{name, legacyPrefix + name, status, message}
}

func newMissingParameterError(parameter string) error {
	return errMissingParameter.withMessage("The request must contain the parameter %s.", parameter)
}

func newInvalidParameterError[T int | string](parameter string, value T, reason string) apiError {
	return errInvalidParameter.withMessage("Value %v for parameter %s is invalid. Reason: %s.", value, parameter, reason)
}

func validateRange(parameter string, value, low, high int) error {
	if value < low || value > high {
		return newInvalidParameterError(parameter, value, fmt.Sprintf("Must be between %d and %d", low, high))
	}
	return nil
}

func asAPIError(err error) apiError {
	if e, ok := errors.AsType[apiError](err); ok {
		return e
	}
	return errInternal.withMessage("%v", err)
}

func (e apiError) Error() string { return e.code + ": " + e.message }

func (e apiError) withMessage(format string, args ...any) apiError {
	e.message = fmt.Sprintf(format, args...)
	return e
}

func (e apiError) faultType() string {
	if e.status >= http.StatusInternalServerError {
		return "Receiver"
	}
	return "Sender"
}
