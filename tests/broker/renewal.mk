renewal_test_LDFLAGS = -Wl,--wrap=amqp_send_frame
