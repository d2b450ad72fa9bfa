// Package windows tests the Windows binary as a desktop app uses it. The tests are themselves a Windows program, so that
// they take the same kind of file locks. .ci/run runs them under Wine.
package windows
