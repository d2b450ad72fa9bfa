// Package amqp10 converts between messages and the AMQP 1.0 sections that RabbitMQ's stream protocol carries.
// docs/conversions.md has the tables.
//
//   - [Append] gives back exactly the bytes that [Decode] was given, unless the message has been changed since.
//   - Otherwise both convert as RabbitMQ does.
//   - Decode bounds the nesting and the number of values before it allocates memory for them.
package amqp10

// The format codes of AMQP 1.0. The upper four bits of a code say how the value's length is found.
const (
	codeDescribed = 0x00

	codeNull   = 0x40
	codeTrue   = 0x41
	codeFalse  = 0x42
	codeUint0  = 0x43
	codeUlong0 = 0x44
	codeList0  = 0x45

	codeUbyte      = 0x50
	codeByte       = 0x51
	codeSmallUint  = 0x52
	codeSmallUlong = 0x53
	codeSmallInt   = 0x54
	codeSmallLong  = 0x55
	codeBool       = 0x56

	codeUshort = 0x60
	codeShort  = 0x61

	codeUint  = 0x70
	codeInt   = 0x71
	codeFloat = 0x72

	codeUlong     = 0x80
	codeLong      = 0x81
	codeDouble    = 0x82
	codeTimestamp = 0x83

	codeUUID = 0x98

	// These have a 1-byte length.
	codeBinary = 0xa0
	codeString = 0xa1
	codeSymbol = 0xa3
	codeList   = 0xc0
	codeMap    = 0xc1
	codeArray  = 0xe0

	// wide is added to the codes above for a 4-byte length.
	wide = 0x10
)

// The descriptors of a message's sections.
const (
	sectionHeader = 0x70 + iota
	sectionDeliveryAnnotations
	sectionAnnotations
	sectionProperties
	sectionApplicationProperties
	sectionData
	sectionSequence
	sectionValue
	sectionFooter
)

// The positions of the header section's fields.
const (
	fieldDurable = iota
	fieldPriority
	fieldTTL
	fieldFirstAcquirer
	fieldDeliveryCount
)

// The positions of the properties section's fields.
const (
	fieldMessageID = iota
	fieldUserID
	fieldTo
	fieldSubject
	fieldReplyTo
	fieldCorrelationID
	fieldContentType
	fieldContentEncoding
	fieldExpiryTime
	fieldCreationTime
	fieldGroupID
)

const (
	// encodedType is the type of a message whose body is still AMQP 1.0 sections.
	encodedType = "amqp-1.0"
	// queueAddress stands before a queue's name in an address.
	queueAddress = "/queues/"
	// uuidPrefix stands before a UUID that is written as text.
	uuidPrefix = "urn:uuid:"
)

// The annotations that have a meaning to RabbitMQ.
const (
	exchangeAnnotation     = "x-exchange"
	keyAnnotation          = "x-routing-key"
	ccAnnotation           = "x-cc"
	deathsAnnotation       = "x-opt-deaths"
	receivedTimeAnnotation = "x-opt-rabbitmq-received-time"

	// These stand for the properties of AMQP 0-9-1 that no section has a field for, or once had none.
	basicPrefix            = "x-basic-"
	typeAnnotation         = basicPrefix + "type"
	deliveryModeAnnotation = basicPrefix + "delivery-mode"
	priorityAnnotation     = basicPrefix + "priority"
	expirationAnnotation   = basicPrefix + "expiration"
)
