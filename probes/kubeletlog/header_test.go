package kubeletlog

import (
	"fmt"
	"testing"
	"time"
)

func TestReadFaceAgreesWithTimeParse(t *testing.T) {
	for _, clock := range []string{"00:00:00.000000", "23:59:59.999999", "24:00:00.000000", "12:60:00.000001", "12:00:60.100000"} {
		for date := range 10000 {
			text := fmt.Sprintf("%04d %s", date, clock)
			if want, _ := time.Parse("0102 15:04:05.000000", text); !readFace(text).Equal(want) {
				t.Fatalf("%s is %v, want %v", text, readFace(text), want)
			}
		}
	}
}
