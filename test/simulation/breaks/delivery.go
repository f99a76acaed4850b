package main

var delivery = layer{"delivery", []string{"-test.run=TestDelivery", "-test.failfast", "-full"}, []change{}}
